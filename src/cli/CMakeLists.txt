# One file a command, so every source here is part of the program.
add_executable(eaves)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
eaves_sources(eaves ${sources})

file(GLOB modules RELATIVE ${PROJECT_SOURCE_DIR}/include/eaves CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/eaves/*)
list(REMOVE_ITEM modules estimate)  # It is part of plan.
list(TRANSFORM modules PREPEND eaves_)
target_link_libraries(eaves PRIVATE ${modules} CLI11::CLI11 fmt::fmt)
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_DEFINITIONS EAVES_VERSION="${PROJECT_VERSION}")

if(CMAKE_LIBRARY_ARCHITECTURE STREQUAL "x86_64-linux-gnu")
  set_source_files_properties(older_glibc.cpp PROPERTIES COMPILE_DEFINITIONS EAVES_WRAP_HYPOT)
  target_link_options(eaves PRIVATE LINKER:--wrap=hypot)
endif()

file(GLOB demo RELATIVE ${PROJECT_SOURCE_DIR}/data/demo CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/data/demo/*.json*)
eaves_embed(eaves demo_files BASE ${PROJECT_SOURCE_DIR}/data/demo FILES ${demo})
