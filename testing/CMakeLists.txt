find_package(Catch2 REQUIRED)

add_library(heddle_testing STATIC main.cpp support.cpp)
heddle_compile_options(heddle_testing)
target_compile_options(heddle_testing PRIVATE -O0)
target_include_directories(heddle_testing PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(heddle_testing PUBLIC Catch2::Catch2 heddle::heddle)
target_compile_definitions(heddle_testing PUBLIC HEDDLE_CATCH_VERSION=${Catch2_VERSION_MAJOR})

# The sanitizers have lavapipe, and another driver would show them nothing new.
if(NOT HEDDLE_SANITIZE)
  add_subdirectory(swiftshader)
endif()

# The toolkit's stand-in for NVIDIA's driver, which loads and then fails. Empty if there is none.
find_file(HEDDLE_CUDA_STUB libcuda.so PATHS ${CMAKE_PREFIX_PATH} ENV CMAKE_PREFIX_PATH /usr/local/cuda
          PATH_SUFFIXES lib/stubs lib64/stubs NO_DEFAULT_PATH)
set_source_files_properties(support.cpp PROPERTIES
  COMPILE_DEFINITIONS HEDDLE_CUDA_STUB="$<$<BOOL:${HEDDLE_CUDA_STUB}>:${HEDDLE_CUDA_STUB}>")
