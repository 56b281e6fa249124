# The Python module. One build serves every CPython from 3.10 on.
if(NOT (HEDDLE_VULKAN AND HEDDLE_DLPACK AND HEDDLE_BUILD_SIMULATOR AND HEDDLE_BUILD_TOOLS))
  message(FATAL_ERROR "The Python module needs HEDDLE_VULKAN, HEDDLE_CUDA, HEDDLE_BUILD_SIMULATOR, "
                      "HEDDLE_BUILD_TOOLS, and dlpack.h 1.1 or later. With micromamba, mamba or "
                      "conda on PATH, pip's build installs what those need")
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(heddle_python BACKEND_MODULE nanobind_backend BACKEND_PYPI nanobind_backend
                    NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
heddle_compile_options(heddle_python)
heddle_cold_code(heddle_python)
target_include_directories(heddle_python PRIVATE ${PROJECT_SOURCE_DIR}/tools/src)
target_link_libraries(heddle_python PRIVATE heddle_tools)
target_link_options(heddle_python PRIVATE LINKER:--exclude-libs,ALL,--disable-new-dtags)
add_dependencies(heddle_python heddle_cuda_sim)
# The last two are where PyPI's NVRTC 13 and 12 lie.
set_target_properties(heddle_python PROPERTIES OUTPUT_NAME _core
  INSTALL_RPATH "$ORIGIN/lib;$ORIGIN/../nvidia/cu13/lib;$ORIGIN/../nvidia/cuda_nvrtc/lib")

if(SKBUILD)
  set_target_properties(heddle_cuda_sim PROPERTIES INSTALL_RPATH $ORIGIN)
  install(TARGETS heddle_python DESTINATION heddle)
  install(TARGETS heddle_cuda_sim DESTINATION heddle/lib)
  find_library(HEDDLE_VULKAN_LOADER libvulkan.so.1 REQUIRED)
  install(CODE "set(module \"$<TARGET_FILE:heddle_python>\")
                set(loader \"${HEDDLE_VULKAN_LOADER}\")
                set(destination \"\${CMAKE_INSTALL_PREFIX}/heddle/lib\")")
  install(SCRIPT cmake/bundle.cmake)
endif()

if(HEDDLE_BUILD_TESTS)
  heddle_op_library(python_twin tests/twin.cpp)
  set(run ${CMAKE_CURRENT_SOURCE_DIR}/tests/run.sh ${PROJECT_BINARY_DIR})
  heddle_add_test(python.sample ${run} -m "not full")
  heddle_add_test(python.sweep ${run} --every-sample --capture=no)
  set_tests_properties(python.sample PROPERTIES LABELS sample)
  set_tests_properties(python.sweep PROPERTIES LABELS sweep)
endif()
