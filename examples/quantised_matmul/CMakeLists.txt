cmake_minimum_required(VERSION 3.22)
project(quantised_matmul LANGUAGES CXX)

if(NOT TARGET heddle::heddle)
  find_package(heddle 0.1 REQUIRED)
endif()
add_executable(quantised_matmul main.cpp)
target_link_libraries(quantised_matmul PRIVATE heddle::heddle)
