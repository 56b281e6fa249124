# A project that fetches heddle from the git repository at URL, and must not feel it.
cmake_minimum_required(VERSION 3.22)
project(parent LANGUAGES CXX)
enable_testing()

set(settings CMAKE_BUILD_TYPE CMAKE_CXX_FLAGS CMAKE_CXX_STANDARD CMAKE_CXX_EXTENSIONS
    CMAKE_POSITION_INDEPENDENT_CODE CMAKE_RUNTIME_OUTPUT_DIRECTORY CMAKE_INSTALL_LIBDIR
    BUILD_SHARED_LIBS CPACK_GENERATOR)
foreach(setting IN LISTS settings)
  set(old_${setting} "${${setting}}")
endforeach()

include(FetchContent)
FetchContent_Declare(heddle GIT_REPOSITORY ${URL} GIT_TAG main)
FetchContent_MakeAvailable(heddle)

foreach(setting IN LISTS settings)
  if(NOT "${${setting}}" STREQUAL "${old_${setting}}")
    message(FATAL_ERROR "heddle changed ${setting} to '${${setting}}'")
  endif()
endforeach()
foreach(target heddle::command heddle::cuda_sim heddle_testing)
  if(TARGET ${target})
    message(FATAL_ERROR "heddle made ${target}, which nobody asked for")
  endif()
endforeach()

# heddle's headers do not pass these, so they must come as the system's.
add_compile_options(-Wconversion -Wsign-conversion -Wpadded -Werror)
add_subdirectory(${heddle_SOURCE_DIR}/examples/quantised_matmul quantised_matmul)
