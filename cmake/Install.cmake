# The eaves::eaves target, and what `cmake --install` and a wheel hold.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

get_property(modules GLOBAL PROPERTY EAVES_MODULES)
add_library(eaves_library INTERFACE)
target_link_libraries(eaves_library INTERFACE ${modules})
target_compile_features(eaves_library INTERFACE cxx_std_20)
add_library(eaves::eaves ALIAS eaves_library)

add_executable(eaves_example EXCLUDE_FROM_ALL examples/cpp/main.cpp)
target_link_libraries(eaves_example PRIVATE eaves::eaves)

# Keeps finding libraries that lie outside the loader's usual folders.
set_target_properties(eaves PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

if(SKBUILD)
  install(TARGETS eaves DESTINATION eaves/bin)
  return()
endif()

install(TARGETS eaves)
install(DIRECTORY include/eaves TYPE INCLUDE)
install(DIRECTORY schemas DESTINATION ${CMAKE_INSTALL_DATADIR}/eaves)
install(FILES LICENSE TYPE DOC)

foreach(pair bash:bash-completion/completions/eaves zsh:zsh/site-functions/_eaves
             fish:fish/vendor_completions.d/eaves.fish)
  string(REGEX MATCH "(.*):(.*)/(.*)" _ ${pair})
  set(script ${PROJECT_BINARY_DIR}/completion/${CMAKE_MATCH_3})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/completion)
  install(CODE "execute_process(COMMAND [[$<TARGET_FILE:eaves>]] completion ${CMAKE_MATCH_1} OUTPUT_FILE [[${script}]]
                                COMMAND_ERROR_IS_FATAL ANY)")
  install(FILES ${script} DESTINATION ${CMAKE_INSTALL_DATADIR}/${CMAKE_MATCH_2})
endforeach()

# No public header includes another project's, so a user needs those libraries only to link. The package names the very
# files that eaves was built against, and holds those that were downloaded and built with it.
set(archives ${modules})
set(system_libraries ${isal_LINK_LIBRARIES} ${hwloc_LINK_LIBRARIES} ${hwy_LINK_LIBRARIES} ${utf8proc_LINK_LIBRARIES}
                     ${sqlite_LINK_LIBRARIES} ${CMAKE_DL_LIBS})
foreach(target fmt::fmt simdjson::simdjson hwy)
  if(TARGET ${target})
    get_target_property(imported ${target} IMPORTED)
    if(imported)
      list(APPEND system_libraries $<TARGET_LINKER_FILE:${target}>)
    else()
      list(APPEND archives ${target})
    endif()
  endif()
endforeach()
set(archive_names "")
foreach(target IN LISTS archives)
  install(FILES $<TARGET_FILE:${target}> DESTINATION ${CMAKE_INSTALL_LIBDIR}/eaves)
  list(APPEND archive_names $<TARGET_FILE_NAME:${target}>)
endforeach()

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/eaves)
set(staged ${PROJECT_BINARY_DIR}/package)
configure_package_config_file(cmake/eavesConfig.cmake.in ${staged}/eavesConfig.cmake.in
  INSTALL_DESTINATION ${package} PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR)
file(GENERATE OUTPUT ${staged}/eavesConfig.cmake INPUT ${staged}/eavesConfig.cmake.in)
write_basic_package_version_file(${staged}/eavesConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${staged}/eavesConfig.cmake ${staged}/eavesConfigVersion.cmake DESTINATION ${package})
