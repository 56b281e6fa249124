# Each example checks its own output, and uses only the public headers.
foreach(example first_kernel first_op first_format first_graph)
  heddle_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE heddle::heddle)
  heddle_add_test(example.${example} $<TARGET_FILE:${example}>)
endforeach()

file(GLOB projects CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(project ${projects})
  get_filename_component(folder ${project} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

# That project is as a user would write it. The test `package` runs it.
heddle_compile_options(quantised_matmul)
