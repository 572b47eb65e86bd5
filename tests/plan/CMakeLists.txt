eaves_test(plan)

# Built on demand by bench/estimate_fit.py.
add_executable(estimate_runs EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/estimate_runs.cpp)
target_include_directories(estimate_runs PRIVATE ${PROJECT_SOURCE_DIR}/src/plan)
target_link_libraries(estimate_runs PRIVATE eaves_plan fmt::fmt)
target_compile_options(estimate_runs PRIVATE ${EAVES_WARNINGS})
