file(GLOB_RECURSE kernels CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     src/*.cpp include/*.hpp)

# Moves the files that match from `kernels` to a list of their own.
function(heddle_take_files list regex)
  set(taken ${kernels})
  list(FILTER taken INCLUDE REGEX ${regex})
  list(FILTER kernels EXCLUDE REGEX ${regex})
  set(${list} ${taken} PARENT_SCOPE)
  set(kernels ${kernels} PARENT_SCOPE)
endfunction()
heddle_take_files(cases "cases|builtin_ops")
heddle_take_files(references "reference|excerpts")
heddle_take_files(loops ^src/loops/)

heddle_library(kernels USES registry FILES ${kernels} ${loops})
heddle_library(ops USES kernels FILES ${references})
# Cases are data, which it does not pay to optimise. But with -O0 the linker could give a whole
# program their slow copies of the standard library's templates.
add_library(heddle_cases OBJECT ${cases})
heddle_compile_options(heddle_cases)
target_compile_options(heddle_cases PRIVATE -Og)
target_include_directories(heddle_cases PRIVATE src)
target_link_libraries(heddle_cases PRIVATE heddle::kernels)
target_sources(heddle_ops PRIVATE $<TARGET_OBJECTS:heddle_cases>)

# As for an outside op, no internal/ folder is on the include path.
set_property(TARGET heddle_kernels heddle_ops heddle_cases PROPERTY HEDDLE_OWN_CODE OFF)
# One op's folder is too small to be a unit.
foreach(unit kernels references cases)
  set_source_files_properties(${${unit}} PROPERTIES UNITY_GROUP ${unit})
endforeach()

heddle_tests(ops)
if(HEDDLE_BUILD_TESTS)
  heddle_add_test(ops.sweep $<TARGET_FILE:test_ops> [full])
  set_tests_properties(ops.sweep PROPERTIES LABELS sweep)
endif()
