set(toolkit_folders targets/${CMAKE_SYSTEM_PROCESSOR}-linux .)
list(TRANSFORM toolkit_folders APPEND /include OUTPUT_VARIABLE header_folders)
list(TRANSFORM toolkit_folders APPEND /lib/stubs OUTPUT_VARIABLE stub_folders)
find_path(HEDDLE_CUDA_INCLUDE_DIR cudaTypedefs.h PATHS /usr/local/cuda PATH_SUFFIXES ${header_folders})
find_library(HEDDLE_CUDA_DRIVER_STUB cuda PATHS /usr/local/cuda PATH_SUFFIXES stubs ${stub_folders})
if(NOT HEDDLE_CUDA_INCLUDE_DIR OR NOT HEDDLE_CUDA_DRIVER_STUB OR NOT TARGET heddle_cuda_sim)
  heddle_skip_test(example.embed_cuda "cuda.h and libcuda.so")
  return()
endif()

heddle_executable(embed_cuda main.cpp)
target_include_directories(embed_cuda SYSTEM PRIVATE ${HEDDLE_CUDA_INCLUDE_DIR})
target_link_libraries(embed_cuda PRIVATE heddle::heddle ${HEDDLE_CUDA_DRIVER_STUB})

# The same executable runs on a card. Here the simulator stands under the driver's name.
set(driver_folder ${PROJECT_BINARY_DIR}/lib/sim-driver)
file(MAKE_DIRECTORY ${driver_folder})
file(CREATE_LINK ../libheddle-cuda-sim.so ${driver_folder}/libcuda.so.1 SYMBOLIC)
add_dependencies(embed_cuda heddle_cuda_sim)
heddle_add_test(example.embed_cuda
  ${CMAKE_COMMAND} -E env LD_LIBRARY_PATH=${driver_folder} $<TARGET_FILE:embed_cuda>)
