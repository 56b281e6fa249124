# The mutation tester, which measures what conformance notices. It is not installed.
add_library(heddle_mutation STATIC src/judge.cpp src/mutations.cpp src/probes.cpp src/subject.cpp)
heddle_compile_options(heddle_mutation)
target_include_directories(heddle_mutation PRIVATE ../src)
target_link_libraries(heddle_mutation PUBLIC heddle::heddle)

heddle_executable(heddle_mutate src/main.cpp)
target_include_directories(heddle_mutate PRIVATE ../src)
target_link_libraries(heddle_mutate PRIVATE heddle_mutation)

# Their time goes to the interpreter, so optimising them would only slow the build.
target_compile_options(heddle_mutation PRIVATE -O0)
target_compile_options(heddle_mutate PRIVATE -O0)

heddle_tests(mutation)
target_link_libraries(test_mutation PRIVATE heddle_mutation)

# So few mutants scatter widely about the true rate, so the sample's floor is lower.
heddle_add_test(mutate.sample $<TARGET_FILE:heddle_mutate> --mutants 80 --least 85)
heddle_add_test(mutate.sweep $<TARGET_FILE:heddle_mutate> --mutants 1500)
set_tests_properties(mutate.sample PROPERTIES LABELS sample)
set_tests_properties(mutate.sweep PROPERTIES LABELS sweep)
