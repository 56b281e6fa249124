heddle_library(graph USES registry runtime LINKS nlohmann_json::nlohmann_json)

if(HEDDLE_BUILD_TESTS)
  # Catch2 hides these from a plain run. `./dev test --full` runs the label.
  heddle_add_test(graph.sweep $<TARGET_FILE:test_graph> [full])
  set_tests_properties(graph.sweep PROPERTIES LABELS sweep)
endif()
