# Finds the third-party libraries. One that is missing or too old is downloaded at a pinned version and built with the
# project; if that fails too, the error names the packages to install.

include(FetchContent)
if(POLICY CMP0135)
  cmake_policy(SET CMP0135 NEW)
endif()

set(missing_packages "")

# Loads the CMake package NAME if it is installed at version MINIMUM or later. A plain find_package will not do:
# simdjson calls every other minor version incompatible, and an old package, once loaded, cannot be replaced.
macro(eaves_find name minimum)
  find_package(${name} 9999 CONFIG QUIET)
  foreach(version config IN ZIP_LISTS ${name}_CONSIDERED_VERSIONS ${name}_CONSIDERED_CONFIGS)
    if(NOT ${name}_FOUND AND version VERSION_GREATER_EQUAL ${minimum})
      get_filename_component(folder ${config} DIRECTORY)
      set(${name}_DIR ${folder} CACHE PATH "The folder of ${name}'s CMake package" FORCE)
      find_package(${name} CONFIG QUIET)
    endif()
  endforeach()
endmacro()

# Unless NAME was found, builds it from the archive at URL, or from the folder FETCHCONTENT_SOURCE_DIR_<NAME>.
function(eaves_fetch name)
  cmake_parse_arguments(arg "" "PACKAGE;URL;SHA256;SOURCE_SUBDIR" "TARGETS" ${ARGN})
  if(${name}_FOUND)
    return()
  endif()

  # FetchContent would stop at a failed download with no word of the package, so the download is made here.
  string(TOUPPER ${name} upper_name)
  get_filename_component(file_name ${arg_URL} NAME)
  set(archive ${PROJECT_BINARY_DIR}/_deps/${name}-${file_name})
  if(NOT FETCHCONTENT_SOURCE_DIR_${upper_name} AND NOT EXISTS ${archive})
    file(DOWNLOAD ${arg_URL} ${archive}.part STATUS status TLS_VERIFY ON INACTIVITY_TIMEOUT 30)
    list(POP_FRONT status code reason)
    if(code EQUAL 0)
      file(SHA256 ${archive}.part hash)
      set(reason "wrong checksum")
    endif()
    if(NOT code EQUAL 0 OR NOT hash STREQUAL arg_SHA256)
      message(STATUS "Cannot download ${arg_URL}: ${reason}")
      set(missing_packages ${missing_packages} ${arg_PACKAGE} PARENT_SCOPE)
      return()
    endif()
    file(RENAME ${archive}.part ${archive})
  endif()

  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  set(CMAKE_UNITY_BUILD OFF)
  foreach(option BUILD_SHARED_LIBS BUILD_TESTING INSTALL_GTEST HWY_ENABLE_CONTRIB HWY_ENABLE_EXAMPLES HWY_ENABLE_TESTS)
    set(${option} OFF CACHE BOOL "")
  endforeach()
  FetchContent_Declare(${name} URL ${archive} URL_HASH SHA256=${arg_SHA256} SOURCE_SUBDIR ./${arg_SOURCE_SUBDIR})
  FetchContent_MakeAvailable(${name})
  set(${name}_SOURCE_DIR ${${name}_SOURCE_DIR} PARENT_SCOPE)

  # As with an installed library, warnings in its headers are not ours.
  foreach(target IN LISTS arg_TARGETS)
    get_target_property(folders ${target} INTERFACE_INCLUDE_DIRECTORIES)
    set_property(TARGET ${target} PROPERTY INTERFACE_SYSTEM_INCLUDE_DIRECTORIES ${folders})
  endforeach()
endfunction()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)

eaves_find(fmt 8)
eaves_fetch(fmt PACKAGE libfmt-dev TARGETS fmt
  URL https://github.com/fmtlib/fmt/archive/refs/tags/10.2.1.tar.gz
  SHA256 1250e4cc58bf06ee631567523f48848dc4596133e163f02615c97f78bab6c811)

eaves_find(simdjson 3.0.1)
eaves_fetch(simdjson PACKAGE "libsimdjson-dev (3.0.1 or later)" TARGETS simdjson
  URL https://github.com/simdjson/simdjson/archive/refs/tags/v3.10.1.tar.gz
  SHA256 1e8f881cb2c0f626c56cd3665832f1e97b9d4ffc648ad9e1067c134862bba060)

eaves_find(nlohmann_json 3.10)
eaves_fetch(nlohmann_json PACKAGE nlohmann-json3-dev TARGETS nlohmann_json
  URL https://github.com/nlohmann/json/releases/download/v3.11.3/json.tar.xz
  SHA256 d6c65aca6b1ed68e7a182f4757257b107ae403032760ed6ef121c9d55e81757d)

eaves_find(CLI11 2.1)
eaves_fetch(CLI11 PACKAGE libcli11-dev TARGETS CLI11
  URL https://github.com/CLIUtils/CLI11/archive/refs/tags/v2.4.2.tar.gz
  SHA256 f2d893a65c3b1324c50d4e682c0cdc021dd0477ae2c048544f39eed6654b699a)

pkg_check_modules(hwy QUIET IMPORTED_TARGET libhwy>=1.0.3)
eaves_fetch(hwy PACKAGE "libhwy-dev (1.0.3 or later)" TARGETS hwy
  URL https://github.com/google/highway/archive/refs/tags/1.2.0.tar.gz
  SHA256 7e0be78b8318e8bdbf6fa545d2ecb4c90f947df03f7aadc42c1967f019e63343)

# Headers only, with no CMake package. Its `include` folder has no CMakeLists.txt, so its tests and tools are not built.
find_path(protozero_INCLUDE_DIR protozero/pbf_reader.hpp)
set(protozero_FOUND ${protozero_INCLUDE_DIR})
eaves_fetch(protozero PACKAGE libprotozero-dev SOURCE_SUBDIR include
  URL https://github.com/mapbox/protozero/archive/refs/tags/v1.7.1.tar.gz
  SHA256 27e0017d5b3ba06d646a3ec6391d5ccc8500db821be480aefd2e4ddc3de5ff99)

# These must come from the system.
pkg_check_modules(isal QUIET IMPORTED_TARGET libisal)
if(NOT isal_FOUND)
  list(APPEND missing_packages libisal-dev)
endif()
pkg_check_modules(hwloc QUIET IMPORTED_TARGET hwloc>=2)
if(NOT hwloc_FOUND)
  list(APPEND missing_packages libhwloc-dev)
endif()
pkg_check_modules(utf8proc QUIET IMPORTED_TARGET libutf8proc)
if(NOT utf8proc_FOUND)
  list(APPEND missing_packages libutf8proc-dev)
endif()

pkg_check_modules(sqlite QUIET IMPORTED_TARGET sqlite3>=3.31)
if(NOT sqlite_FOUND)
  list(APPEND missing_packages libsqlite3-dev)
endif()

if(EAVES_TESTS)
  eaves_find(GTest 1.11)
  eaves_fetch(GTest PACKAGE "libgtest-dev and libgmock-dev" TARGETS gtest gmock
    URL https://github.com/google/googletest/archive/refs/tags/v1.14.0.tar.gz
    SHA256 8ad598c73ad796e0d8280b082cebd82a630d73e73cd3c70057938a6501bba5d7)
endif()

if(missing_packages)
  list(JOIN missing_packages "\n  " lines)
  message(FATAL_ERROR "Some libraries are missing or too old. Install these packages, named as in Debian and Ubuntu:\n"
                      "  ${lines}")
endif()

if(NOT protozero_FOUND)
  set(protozero_INCLUDE_DIR ${protozero_SOURCE_DIR}/include)
endif()
add_library(eaves::protozero INTERFACE IMPORTED)
target_include_directories(eaves::protozero INTERFACE ${protozero_INCLUDE_DIR})
add_library(eaves::isal ALIAS PkgConfig::isal)
add_library(eaves::hwloc ALIAS PkgConfig::hwloc)
add_library(eaves::utf8proc ALIAS PkgConfig::utf8proc)
add_library(eaves::sqlite ALIAS PkgConfig::sqlite)
if(hwy_FOUND)
  add_library(eaves::hwy ALIAS PkgConfig::hwy)
else()
  add_library(eaves::hwy ALIAS hwy)
endif()
