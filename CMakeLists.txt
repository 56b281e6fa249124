cmake_minimum_required(VERSION 3.22)
project(heddle VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "A GPU compute-program IR and kernel generator")

option(HEDDLE_BUILD_TESTS "Build the tests and the examples" ${PROJECT_IS_TOP_LEVEL})
option(HEDDLE_BUILD_TOOLS "Build the heddle command" ${PROJECT_IS_TOP_LEVEL})
option(HEDDLE_WERROR "Treat compiler warnings as errors" OFF)
option(HEDDLE_LIBFUZZER "Build only the fuzzer of the parsers, as the preset `fuzz` does" OFF)
set(HEDDLE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
find_package(nlohmann_json REQUIRED)
include(cmake/targets.cmake)

# The functions that users call, whether they add this folder or find the installed package.
file(GLOB function_files CONFIGURE_DEPENDS cmake/heddle-*.cmake)
foreach(file IN LISTS function_files)
  include(${file})
endforeach()

if(HEDDLE_LIBFUZZER)
  add_subdirectory(testing/parsers)
  return()
endif()

if(HEDDLE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(testing)
endif()

add_library(heddle INTERFACE)
add_library(heddle::heddle ALIAS heddle)
foreach(folder ir tensor codegen runtime registry ops graph conformance)
  add_subdirectory(${folder})
  target_link_libraries(heddle INTERFACE heddle::${folder})
endforeach()

if(HEDDLE_BUILD_TOOLS)
  add_subdirectory(tools)
endif()
if(HEDDLE_BUILD_TESTS)
  add_subdirectory(examples)
  add_subdirectory(testing/parsers)
endif()

install(TARGETS heddle EXPORT heddle-targets)
install(EXPORT heddle-targets NAMESPACE heddle:: DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/heddle)
list(TRANSFORM function_files REPLACE ".*/" "" OUTPUT_VARIABLE function_names)
configure_file(cmake/heddle-config.cmake.in package/heddle-config.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/package/heddle-config.cmake cmake/dependencies.cmake ${function_files}
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/heddle)
