find_package(Vulkan QUIET)
if(NOT Vulkan_FOUND OR NOT Vulkan_GLSLC_EXECUTABLE)
  heddle_skip_test(example.embed_vulkan "the Vulkan loader and glslc")
  return()
endif()

add_custom_command(OUTPUT affine.inc DEPENDS affine.comp VERBATIM
  COMMAND ${Vulkan_GLSLC_EXECUTABLE} -mfmt=num -o affine.inc ${CMAKE_CURRENT_SOURCE_DIR}/affine.comp)
add_library(example_engine STATIC engine.cpp affine.inc)
heddle_compile_options(example_engine)
target_include_directories(example_engine PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(example_engine PUBLIC Vulkan::Vulkan)

heddle_executable(embed_vulkan main.cpp)
target_link_libraries(embed_vulkan PRIVATE heddle::heddle example_engine)
heddle_add_test(example.embed_vulkan $<TARGET_FILE:embed_vulkan>)
