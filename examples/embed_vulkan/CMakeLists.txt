find_package(Vulkan QUIET)
if(NOT Vulkan_FOUND OR NOT Vulkan_GLSLC_EXECUTABLE)
  message(WARNING "embed_vulkan is skipped: it needs the Vulkan loader and glslc")
  return()
endif()

add_custom_command(OUTPUT affine.inc DEPENDS affine.comp VERBATIM
  COMMAND ${Vulkan_GLSLC_EXECUTABLE} -mfmt=num -o affine.inc ${CMAKE_CURRENT_SOURCE_DIR}/affine.comp)
heddle_executable(embed_vulkan main.cpp engine.cpp affine.inc)
target_include_directories(embed_vulkan PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(embed_vulkan PRIVATE heddle::heddle Vulkan::Vulkan)
heddle_add_test(example.embed_vulkan $<TARGET_FILE:embed_vulkan>)
