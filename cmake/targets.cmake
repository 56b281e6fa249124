# The flags of all of heddle's own code.
function(heddle_compile_options target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_property(TARGET ${target} PROPERTY HEDDLE_OWN_CODE ON)
  # Host arithmetic is the reference for the devices', so the compiler must not fuse it.
  target_compile_options(${target} PRIVATE -ffp-contract=off -Wall -Wextra -Wpedantic -Wshadow
                         -Wno-missing-field-initializers)
  # Clang warns of what libstdc++ 12 itself uses in its stable_sort.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:Clang>:-Wno-error=deprecated-declarations>)
  if(HEDDLE_WERROR)
    target_compile_options(${target} PRIVATE -Werror)
  endif()
  if(HEDDLE_SANITIZE)
    target_compile_options(${target} PRIVATE -fsanitize=${HEDDLE_SANITIZE}
                           -fno-sanitize-recover=all -fno-omit-frame-pointer)
    target_link_options(${target} PUBLIC -fsanitize=${HEDDLE_SANITIZE})
  endif()
  target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:fmt::fmt>)
  heddle_unity_build(${target})
endfunction()

# A target's sources are compiled as one unit. That takes a quarter of the time, since most of it goes
# to the same templates of the standard library.
function(heddle_unity_build target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${HEDDLE_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
  # GCC takes an included source for a header, where a type of an unnamed namespace is a mistake.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  if(HEDDLE_QUICK_BUILD)
    # GCC would spend a twelfth of its time collecting garbage, to save a quarter of its memory.
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=1048576>)
  endif()
  get_target_property(sources ${target} SOURCES)
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP all)
endfunction()

# heddle_cold_code(target...): little of a run's time is spent there, so a quick build optimises less.
# -O0 would compile no faster, and could give a whole program its slow copies of shared templates.
function(heddle_cold_code)
  foreach(target IN LISTS ARGN)
    target_compile_options(${target} PRIVATE $<$<BOOL:${HEDDLE_QUICK_BUILD}>:-Og>)
  endforeach()
endfunction()

# heddle_hot_code(target regex): a quick build optimises these sources fully, in a unit of their own.
function(heddle_hot_code target regex)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX ${regex})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP hot)
  if(HEDDLE_UNITY_BUILD)
    set(sources ${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${target}.dir/Unity/unity_hot_cxx.cxx)
  endif()
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS $<$<BOOL:${HEDDLE_QUICK_BUILD}>:-O2>)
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

# heddle_install(target) adds it to the installed package.
function(heddle_install target)
  if(NOT HEDDLE_INSTALL)
    return()
  endif()
  install(TARGETS ${target} EXPORT heddle-targets)
  get_target_property(type ${target} TYPE)
  if(type STREQUAL SHARED_LIBRARY)
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN ${heddle_dependency_dirs})
  endif()
endfunction()

# heddle_library(name [USES folder...] [LINKS library...] [VULKAN|CUDA|DLPACK regex...]) makes
# heddle::name from the current folder: include/ is installed, internal/ is shared with the other
# folders only, and tests/ becomes one Catch2 program. The regexes match the sources and headers of
# an optional part. If it is off, any absent/PART.cpp takes their place. A folder with several
# libraries gives each its FILES, and adds the tests itself.
function(heddle_library name)
  cmake_parse_arguments(arg "" "" "USES;LINKS;FILES;VULKAN;CUDA;DLPACK" ${ARGN})
  set(target heddle_${name})
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
       src/*.cpp include/*.hpp)
  if(arg_FILES)
    set(files ${arg_FILES})
  endif()
  foreach(part VULKAN CUDA DLPACK)
    if(NOT arg_${part})
      continue()
    endif()
    string(TOLOWER absent/${part}.cpp absent)
    if(NOT EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${absent})
      set(absent "")
    endif()
    if(NOT HEDDLE_${part})
      list(JOIN arg_${part} | regex)
      list(FILTER files EXCLUDE REGEX ${regex})
      list(APPEND files ${absent})
    elseif(HEDDLE_BUILD_TESTS)
      list(APPEND unused ${absent})
    endif()
  endforeach()

  add_library(${target} ${files})
  add_library(heddle::${name} ALIAS ${target})
  # With no symbol defined for it, a shared build can take a static one's objects from a cache.
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${name} DEFINE_SYMBOL "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION})
  heddle_compile_options(${target})
  set(is_ours $<BOOL:$<TARGET_PROPERTY:HEDDLE_OWN_CODE>>)
  target_include_directories(${target}
    PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
           $<BUILD_INTERFACE:$<${is_ours}:${CMAKE_CURRENT_SOURCE_DIR}/internal>>
           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
    PRIVATE src)
  if(NOT PROJECT_IS_TOP_LEVEL)
    # The other project's warnings are for its own code.
    set_property(TARGET ${target} PROPERTY INTERFACE_SYSTEM_INCLUDE_DIRECTORIES
                 $<BUILD_INTERFACE:$<$<NOT:${is_ours}>:${CMAKE_CURRENT_SOURCE_DIR}/include>>)
  endif()
  list(TRANSFORM arg_USES PREPEND heddle::)
  # The installed package has all of these as one target, heddle::dependencies.
  list(TRANSFORM arg_LINKS REPLACE .+ $<BUILD_INTERFACE:\\0>)
  target_link_libraries(${target} PUBLIC ${arg_USES} PRIVATE ${arg_LINKS})

  heddle_install(${target})
  if(HEDDLE_INSTALL)
    list(FILTER files INCLUDE REGEX ^include/)
    foreach(header IN LISTS files)
      string(REGEX REPLACE "^include/(.*)/[^/]*$" \\1 folder ${header})
      install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/${folder})
    endforeach()
  endif()
  if(unused)
    # They are compiled so that they are linted.
    add_library(${target}_absent OBJECT ${unused})
    heddle_compile_options(${target}_absent)
    target_include_directories(${target}_absent PRIVATE src)
    target_link_libraries(${target}_absent PRIVATE ${target})
  endif()
  if(NOT arg_FILES)
    heddle_tests(${name})
  endif()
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

# heddle_skip_test(name needs) stands in for a test that cannot be built here, so that it is counted.
function(heddle_skip_test name needs)
  heddle_add_test(${name} sh -c "echo 'skipped ${name}: it needs ${needs}' && exit 77")
endfunction()
