# What worked with release 0.1.0 keeps working. data/ has files that it wrote, which never change.
heddle_tests(released)
target_link_libraries(test_released PRIVATE nlohmann_json::nlohmann_json)
target_compile_definitions(test_released PRIVATE HEDDLE_COMMAND="$<TARGET_FILE:heddle_command>"
                           HEDDLE_RELEASED="${CMAKE_CURRENT_SOURCE_DIR}/data")
add_dependencies(test_released heddle_command)

# The lessons and the op library are still that release's, byte for byte, so their own tests show
# that its programs compile and pass. Before you change one, copy it here, build and test the copy,
# and name the copy in the list.
heddle_add_test(released.examples ${CMAKE_COMMAND} -E chdir ${PROJECT_SOURCE_DIR}
                sha256sum --check ${CMAKE_CURRENT_SOURCE_DIR}/examples.sha256)
