heddle_library(conformance USES graph)
if(HEDDLE_BUILD_TESTS)
  add_subdirectory(mutation)
endif()
