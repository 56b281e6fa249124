set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(NOT MPI_CXX_FOUND OR NOT MPIEXEC_EXECUTABLE)
  heddle_skip_test(example.tensor_parallel "Open MPI")
  return()
endif()

heddle_executable(tensor_parallel main.cpp check.cpp)
target_link_libraries(tensor_parallel PRIVATE heddle::heddle MPI::MPI_CXX)
heddle_add_test(example.tensor_parallel ${CMAKE_CURRENT_SOURCE_DIR}/test.sh ${MPIEXEC_EXECUTABLE}
                $<TARGET_FILE:tensor_parallel>)
