# The flags of all of heddle's own code.
function(heddle_compile_options target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  # Host arithmetic is the reference for the devices', so the compiler must not fuse it.
  target_compile_options(${target} PRIVATE -ffp-contract=off -Wall -Wextra -Wpedantic -Wshadow
                         -Wno-missing-field-initializers)
  if(HEDDLE_WERROR)
    target_compile_options(${target} PRIVATE -Werror)
  endif()
  if(HEDDLE_SANITIZE)
    target_compile_options(${target} PRIVATE -fsanitize=${HEDDLE_SANITIZE}
                           -fno-sanitize-recover=all -fno-omit-frame-pointer)
    target_link_options(${target} PUBLIC -fsanitize=${HEDDLE_SANITIZE})
  endif()
  target_link_libraries(${target} PRIVATE fmt::fmt)
endfunction()

# heddle_executable(target source...)
function(heddle_executable target)
  add_executable(${target} ${ARGN})
  heddle_compile_options(${target})
  # Lets the executable find libraries that sit beside its dependencies, NVRTC among them.
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  # conda-forge's libraries need its newer libstdc++, which that same path finds at run time.
  target_link_options(${target} PRIVATE LINKER:--allow-shlib-undefined)
endfunction()

# heddle_library(name [USES folder...] [LINKS library...]) makes heddle::name from the current
# folder: include/ is installed, internal/ is shared with the other folders only, and tests/
# becomes one Catch2 program.
function(heddle_library name)
  cmake_parse_arguments(arg "" "" "USES;LINKS" ${ARGN})
  set(target heddle_${name})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
  add_library(${target} STATIC ${sources})
  add_library(heddle::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  heddle_compile_options(${target})
  target_include_directories(${target}
    PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
           $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/internal>
           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
    PRIVATE src)
  list(TRANSFORM arg_USES PREPEND heddle::)
  target_link_libraries(${target} PUBLIC ${arg_USES} PRIVATE ${arg_LINKS})
  install(TARGETS ${target} EXPORT heddle-targets)
  install(DIRECTORY include/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  heddle_tests(${name})
endfunction()

function(heddle_tests name)
  file(GLOB tests CONFIGURE_DEPENDS tests/*.cpp)
  if(NOT HEDDLE_BUILD_TESTS OR NOT tests)
    return()
  endif()
  heddle_executable(test_${name} ${tests})
  target_include_directories(test_${name} PRIVATE src)
  target_link_libraries(test_${name} PRIVATE heddle_testing heddle::heddle)
  # Optimising the tests' own code costs more build time than it saves in running them.
  target_compile_options(test_${name} PRIVATE -O0)
  heddle_add_test(${name} $<TARGET_FILE:test_${name}>)
endfunction()

# heddle_add_test(name command...) keeps the test's kernels out of the user's cache.
function(heddle_add_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT HEDDLE_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel-cache
    SKIP_RETURN_CODE 77)
endfunction()
