# The back end for ggml. It links no ggml, and uses the one that loads it.
set(HEDDLE_GGML_PREFIX "" CACHE PATH "Where that ggml is installed, if its source is only nearly the same")

set(ggml ${HEDDLE_GGML_SOURCE})
if(EXISTS ${ggml}/ggml/src)
  set(ggml ${ggml}/ggml)
endif()
if(NOT EXISTS ${ggml}/src/ggml-backend-impl.h)
  message(FATAL_ERROR "HEDDLE_GGML_SOURCE is ${HEDDLE_GGML_SOURCE}, which holds no llama.cpp or ggml")
endif()
if(HEDDLE_GGML_PREFIX)
  set(headers ${HEDDLE_GGML_PREFIX}/include)
  file(STRINGS ${HEDDLE_GGML_PREFIX}/lib/cmake/ggml/ggml-version.cmake version REGEX "^set.PACKAGE_VERSION ")
else()
  set(headers ${ggml}/include)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ggml}/CMakeLists.txt)
  file(STRINGS ${ggml}/CMakeLists.txt version REGEX "^set.GGML_VERSION_(MAJOR|MINOR|PATCH) ")
endif()
string(REGEX MATCHALL [0-9]+ version "${version}")
list(JOIN version . version)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(ggml-heddle MODULE ${sources})
heddle_compile_options(ggml-heddle)
# It sees heddle as any user's program does.
set_target_properties(ggml-heddle PROPERTIES HEDDLE_OWN_CODE OFF CXX_VISIBILITY_PRESET hidden
                      VISIBILITY_INLINES_HIDDEN ON LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_include_directories(ggml-heddle PRIVATE src)
target_include_directories(ggml-heddle SYSTEM PRIVATE ${headers} ${ggml}/src)
target_compile_definitions(ggml-heddle PRIVATE HEDDLE_GGML_VERSION="${version}")
target_link_libraries(ggml-heddle PRIVATE heddle::graph heddle::kernels)
# Its own search path then finds NVRTC and the simulator too. It stays loaded, as its devices do.
target_link_options(ggml-heddle PRIVATE LINKER:--exclude-libs,ALL,--disable-new-dtags,-z,nodelete)
set_target_properties(ggml-heddle PROPERTIES BUILD_RPATH $ORIGIN
                      INSTALL_RPATH "$ORIGIN;${heddle_dependency_dirs}")
if(HEDDLE_INSTALL)
  install(TARGETS ggml-heddle DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()

if(NOT HEDDLE_BUILD_TESTS OR NOT HEDDLE_GGML_PREFIX)
  return()
endif()
heddle_tests(llama)
target_include_directories(test_llama SYSTEM PRIVATE ${headers})
foreach(library ggml ggml-base)
  target_link_libraries(test_llama PRIVATE ${HEDDLE_GGML_PREFIX}/lib/lib${library}.so)
endforeach()
target_compile_definitions(test_llama PRIVATE HEDDLE_GGML_VERSION="${version}"
                           HEDDLE_PLUGIN="$<TARGET_FILE:ggml-heddle>")
set_target_properties(test_llama PROPERTIES ENABLE_EXPORTS ON)
add_dependencies(test_llama ggml-heddle)
heddle_add_test(llama.sweep $<TARGET_FILE:test_llama> [full])
set_tests_properties(llama.sweep PROPERTIES LABELS sweep)

# heddle_their_test(name label device argument...). Their programs cannot load a sanitized library.
function(heddle_their_test name label device)
  if(NOT HEDDLE_SANITIZE)
    heddle_add_test(llama.${name}.${label} ${CMAKE_COMMAND} -E env HEDDLE_DEVICE=${device}
      GGML_BACKEND_PATH=$<TARGET_FILE:ggml-heddle>
      python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/tests/their_tests.py ${HEDDLE_GGML_PREFIX}/bin ${ARGN})
    set_tests_properties(llama.${name}.${label} PROPERTIES LABELS ${label})
  endif()
endfunction()
heddle_their_test(ops sample vulkan ops 90)
heddle_their_test(ops sweep vulkan ops 270 1)
heddle_their_test(architectures sample vulkan architectures qwen35)
heddle_their_test(architectures sweep vulkan architectures llama gemma3 gpt-oss deepseek2 mamba2)
