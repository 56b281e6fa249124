if(NOT TARGET example_engine OR NOT HEDDLE_CUDA_INCLUDE_DIR)
  heddle_skip_test(export "glslc, the Vulkan loader and cuda.h")
  return()
endif()

heddle_tests(export)
target_include_directories(test_export SYSTEM PRIVATE ${HEDDLE_CUDA_INCLUDE_DIR})
target_link_libraries(test_export PRIVATE example_engine heddle_cuda_sim nlohmann_json::nlohmann_json
                      ${CMAKE_DL_LIBS})
target_compile_definitions(test_export PRIVATE HEDDLE_COMMAND="$<TARGET_FILE:heddle_command>"
                           HEDDLE_COMPILER="${CMAKE_CXX_COMPILER}")
add_dependencies(test_export heddle_command)
# GCC 12's leak checker misreads NVRTC's thread-local storage, and crashes at exit.
set_property(TEST export APPEND PROPERTY ENVIRONMENT ASAN_OPTIONS=intercept_tls_get_addr=0)
