heddle_library(ops USES registry)

if(HEDDLE_BUILD_TESTS)
  heddle_add_test(ops.sweep $<TARGET_FILE:test_ops> [full])
  set_tests_properties(ops.sweep PROPERTIES LABELS sweep)
endif()
