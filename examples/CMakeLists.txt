# Each example checks its own output, and uses only the public headers.
foreach(example first_kernel first_op first_format first_graph first_tiles)
  heddle_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE heddle::heddle)
  heddle_add_test(example.${example} $<TARGET_FILE:${example}>)
endforeach()

# The Python package's tests run it.
heddle_executable(saved_model saved_model.cpp)
target_link_libraries(saved_model PRIVATE heddle::heddle)

file(GLOB projects CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(project ${projects})
  get_filename_component(folder ${project} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

# These projects are as a user would write them. Here they get heddle's warnings and sanitizers too.
foreach(target quantised_matmul example_ops example_ops_test)
  heddle_compile_options(${target})
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
endforeach()
target_compile_options(example_ops_test PRIVATE -O0)

if(TARGET exported)
  target_compile_options(exported PRIVATE -Wall -Wextra -Wpedantic $<$<BOOL:${HEDDLE_WERROR}>:-Werror>)
  heddle_add_test(example.exported ${PROJECT_SOURCE_DIR}/testing/export/alone.sh $<TARGET_FILE:exported>)
else()
  heddle_skip_test(example.exported "the Vulkan loader")
endif()
