cmake_minimum_required(VERSION 3.22)
project(example_ops LANGUAGES CXX)

if(NOT TARGET heddle::heddle)
  find_package(heddle 0.1 REQUIRED)
endif()
heddle_op_library(example_ops
  src/library.cpp src/squared_relu.cpp src/router.cpp src/alibi_attention.cpp src/tq2_0.cpp)

find_package(Catch2)
if(Catch2_FOUND)
  add_executable(example_ops_test tests/conformance_test.cpp)
  target_link_libraries(example_ops_test PRIVATE heddle::heddle
    $<IF:$<VERSION_LESS:${Catch2_VERSION},3>,Catch2::Catch2,Catch2::Catch2WithMain>)
  target_compile_definitions(example_ops_test PRIVATE EXAMPLE_OPS="$<TARGET_FILE:example_ops>")
  add_dependencies(example_ops_test example_ops)
  enable_testing()
  add_test(NAME example.op_library COMMAND example_ops_test)
endif()
