eaves_test(trace LIBRARIES eaves::isal)

# It is compiled in every build so that it cannot rot, and linked only where libFuzzer supplies `main`.
add_library(trace_fuzz_target OBJECT trace_fuzzer.cpp)
target_include_directories(trace_fuzz_target PRIVATE ${PROJECT_SOURCE_DIR}/src/analysis)
target_link_libraries(trace_fuzz_target PUBLIC eaves_report)
if(EAVES_FUZZ)
  add_executable(trace_fuzzer)
  target_link_libraries(trace_fuzzer PRIVATE trace_fuzz_target)
  target_link_options(trace_fuzzer PRIVATE -fsanitize=fuzzer)
  # Only what a trace passes through reports its coverage, so that the other modules' tests keep their speed.
  foreach(target trace_fuzz_target eaves_base eaves_trace eaves_ops eaves_simulate eaves_analysis eaves_render eaves_report)
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
endif()
