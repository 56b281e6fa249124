# A sanitizer would have to be in every program that the test builds, and would show nothing new.
if(HEDDLE_INSTALL AND NOT HEDDLE_SANITIZE)
  heddle_add_test(package ${CMAKE_COMMAND} -E env CXX=${CMAKE_CXX_COMPILER}
                  ${CMAKE_CURRENT_SOURCE_DIR}/installed.sh ${PROJECT_BINARY_DIR})
endif()
