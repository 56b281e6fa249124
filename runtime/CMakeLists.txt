heddle_library(runtime USES codegen LINKS Threads::Threads nlohmann_json::nlohmann_json
               VULKAN ^src/vulkan/ /vulkan.hpp$ CUDA ^src/cuda/ /cuda.hpp$)
heddle_hot_code(heddle_runtime ^src/reference/)
if(HEDDLE_VULKAN)
  # Only the headers: the loader is opened at run time.
  find_path(HEDDLE_VULKAN_INCLUDE_DIR vulkan/vulkan_core.h REQUIRED)
  target_include_directories(heddle_runtime SYSTEM PRIVATE ${HEDDLE_VULKAN_INCLUDE_DIR})
endif()
if(TARGET test_runtime)
  add_dependencies(test_runtime heddle_cuda_sim)
  target_include_directories(test_runtime SYSTEM PRIVATE ${HEDDLE_VULKAN_INCLUDE_DIR})
  # A test makes shaderc fail.
  target_link_libraries(test_runtime PRIVATE PkgConfig::heddle_shaderc)
  target_link_options(test_runtime PRIVATE LINKER:--wrap=shaderc_compile_into_spv)
  if(BUILD_SHARED_LIBS)
    message(STATUS "compiler_faults_test.cpp is left out: the linker cannot wrap a shared library's calls")
    set_source_files_properties(tests/compiler_faults_test.cpp PROPERTIES HEADER_FILE_ONLY ON)
  endif()
  heddle_add_test(runtime.sweep $<TARGET_FILE:test_runtime> [full])
  set_tests_properties(runtime.sweep PROPERTIES LABELS sweep)
  find_path(HEDDLE_CUDA_INCLUDE_DIR cudaTypedefs.h PATHS /usr/local/cuda
            PATH_SUFFIXES include targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include)
  if(HEDDLE_CUDA_INCLUDE_DIR)
    set_source_files_properties(tests/cuda_header_test.cpp PROPERTIES
      COMPILE_OPTIONS "-idirafter;${HEDDLE_CUDA_INCLUDE_DIR}")
  endif()
endif()
