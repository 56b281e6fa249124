find_package(Catch2 REQUIRED)

add_library(heddle_testing STATIC main.cpp support.cpp)
heddle_compile_options(heddle_testing)
target_compile_options(heddle_testing PRIVATE -O0)
target_include_directories(heddle_testing PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(heddle_testing PUBLIC Catch2::Catch2 heddle::heddle)
target_compile_definitions(heddle_testing PUBLIC HEDDLE_CATCH_VERSION=${Catch2_VERSION_MAJOR})
