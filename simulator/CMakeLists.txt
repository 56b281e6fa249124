# It links no heddle library, so that it cannot share a mistake with the code generator.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(heddle_cuda_sim SHARED ${sources})
add_library(heddle::cuda_sim ALIAS heddle_cuda_sim)
heddle_compile_options(heddle_cuda_sim)
set_target_properties(heddle_cuda_sim PROPERTIES
  OUTPUT_NAME heddle-cuda-sim EXPORT_NAME cuda_sim
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(heddle_cuda_sim PRIVATE src ${PROJECT_SOURCE_DIR}/runtime/internal)
# These let loops over a warp's lanes become vector code. None of them changes a result.
target_compile_options(heddle_cuda_sim PRIVATE -ftree-vectorize -fno-math-errno -fno-trapping-math
                       -fno-semantic-interposition -fvisibility-inlines-hidden)
target_link_libraries(heddle_cuda_sim PRIVATE Threads::Threads)
# Its state lasts as long as the process, so it is never unloaded.
target_link_options(heddle_cuda_sim PRIVATE LINKER:-z,nodelete
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
heddle_install(heddle_cuda_sim)

heddle_tests(cuda_sim)
if(TARGET test_cuda_sim)
  target_link_libraries(test_cuda_sim PRIVATE heddle_cuda_sim)
endif()
