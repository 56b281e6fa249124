if(NOT TARGET CLI11::CLI11)
  find_package(CLI11 REQUIRED)
endif()

# The subcommands, and export/, which nothing else uses. The tests also call some of this directly.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     src/*.cpp ../export/src/*.cpp)
list(REMOVE_ITEM sources src/main.cpp)
add_library(heddle_tools STATIC ${sources})
heddle_compile_options(heddle_tools)
target_include_directories(heddle_tools PRIVATE ../export/internal)
target_link_libraries(heddle_tools PUBLIC heddle::heddle nlohmann_json::nlohmann_json
                      PRIVATE CLI11::CLI11)
# CLI11 is slow to compile, so it is kept from the unit that most edits touch.
set_source_files_properties(src/command_line.cpp PROPERTIES UNITY_GROUP command_line)

heddle_executable(heddle_command src/main.cpp)
add_executable(heddle::command ALIAS heddle_command)
target_link_libraries(heddle_command PRIVATE heddle_tools)
heddle_cold_code(heddle_tools heddle_command)
# The build folder and a bundle keep their libraries in ../lib, and so do most installations.
set(search_path $ORIGIN/../lib)
if(HEDDLE_INSTALL)
  file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  list(APPEND search_path $ORIGIN/${to_libraries})
endif()
list(APPEND search_path ${heddle_dependency_dirs} ${CMAKE_INSTALL_RPATH})
list(REMOVE_DUPLICATES search_path)
set_target_properties(heddle_command PROPERTIES
  OUTPUT_NAME heddle EXPORT_NAME command BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "${search_path}")
heddle_install(heddle_command)

# The command holds these files as strings.
file(GLOB embedded src/gpu_check/torch_attention.py ${PROJECT_SOURCE_DIR}/export/c/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${embedded})
foreach(path IN LISTS embedded)
  cmake_path(GET path FILENAME name)
  file(READ ${path} text)
  file(CONFIGURE OUTPUT embedded/${name}.inc CONTENT "R\"file(@text@)file\"" @ONLY)
endforeach()
target_include_directories(heddle_tools PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded)

heddle_tests(tools)
if(TARGET test_tools)
  foreach(name fake_cublas fake_driver fake_nvrtc)
    add_library(${name} MODULE tests/${name}/${name}.cpp)
    heddle_compile_options(${name})
    target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS})
    # Like the real ones, they have their own names for the types of handles.
    target_compile_options(${name} PRIVATE $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
    add_dependencies(test_tools ${name})
  endforeach()
  target_link_libraries(fake_cublas PRIVATE heddle::ir)
  # The simulator gives every function that the stand-in leaves out.
  target_link_libraries(fake_driver PRIVATE heddle_cuda_sim)
  target_link_options(fake_driver PRIVATE LINKER:--no-as-needed)
  target_include_directories(fake_driver PRIVATE ${PROJECT_SOURCE_DIR}/runtime/internal)
  target_compile_definitions(test_tools PRIVATE HEDDLE_FAKE_CUBLAS="$<TARGET_FILE:fake_cublas>"
    HEDDLE_FAKE_DRIVER="$<TARGET_FILE:fake_driver>" HEDDLE_FAKE_NVRTC="$<TARGET_FILE:fake_nvrtc>")
  # GCC 12's leak checker misreads NVRTC's thread-local storage, and crashes at exit.
  set_property(TEST tools APPEND PROPERTY ENVIRONMENT ASAN_OPTIONS=intercept_tls_get_addr=0)
  add_dependencies(test_tools heddle_command heddle_cuda_sim)
  target_link_libraries(test_tools PRIVATE heddle_tools)
  find_path(HEDDLE_CUDA_OCCUPANCY_DIR cuda_occupancy.h PATHS /usr/local/cuda
            PATH_SUFFIXES include targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include)
  if(HEDDLE_CUDA_OCCUPANCY_DIR)
    set_source_files_properties(tests/analysis_test.cpp PROPERTIES
      COMPILE_OPTIONS "-idirafter;${HEDDLE_CUDA_OCCUPANCY_DIR}")
  endif()
  target_compile_definitions(test_tools PRIVATE HEDDLE_COMMAND="$<TARGET_FILE:heddle_command>")
endif()

# heddle_conformance(name device few many [environment...]) adds those shares of the cases: few to
# `./dev test`, unless it is 0, and many to `./dev test --full`. A missing device skips them.
function(heddle_conformance name device few many)
  set(labels sample sweep)
  set(shares ${few} ${many})
  foreach(label share IN ZIP_LISTS labels shares)
    if(share GREATER 0)
      set(test conform.${name}.${label})
      heddle_add_test(${test} ${CMAKE_COMMAND} -E env ${ARGN} sh ${CMAKE_CURRENT_SOURCE_DIR}/tests/conform.sh
                      $<TARGET_FILE:heddle_command> ${device} --sample ${share})
      set_tests_properties(${test} PROPERTIES LABELS ${label})
    endif()
  endforeach()
endfunction()

# heddle_fuzz(name device kind few many) adds that many seeded cases: few to `./dev test`, and many
# to `./dev test --full`.
function(heddle_fuzz name device kind few many)
  set(labels sample sweep)
  set(counts ${few} ${many})
  foreach(label count IN ZIP_LISTS labels counts)
    set(test fuzz.${kind}.${name}.${label})
    heddle_add_test(${test} sh ${CMAKE_CURRENT_SOURCE_DIR}/tests/conform.sh $<TARGET_FILE:heddle_command>
                    ${device} --fuzz 1e9 --fuzz-kind ${kind} --fuzz-count ${count})
    set_tests_properties(${test} PROPERTIES LABELS ${label})
  endforeach()
endfunction()

if(HEDDLE_BUILD_TESTS)
  if(HEDDLE_VULKAN)
    heddle_add_test(bundle ${CMAKE_CURRENT_SOURCE_DIR}/tests/bundle.sh ${PROJECT_BINARY_DIR})
    set_tests_properties(bundle PROPERTIES LABELS sweep)
  endif()
  heddle_fuzz(reference reference programs 2000 10000)
  foreach(target portable rdna3 sm_80)
    heddle_fuzz(reference.${target} reference:${target} programs 300 1000)
  endforeach()
  foreach(target portable rdna3 sm_80 sm_90a)
    heddle_fuzz(reference.${target} reference:${target} tiles 15 150)
  endforeach()
  heddle_fuzz(cuda-sim.sm_90a cuda-sim:sm_90a tiles 5 50)
  heddle_fuzz(vulkan vulkan tiles 3 30)
  heddle_fuzz(reference reference ops 100 400)
  heddle_fuzz(reference reference graphs 20 100)
  foreach(device vulkan cuda-sim)
    heddle_fuzz(${device} ${device} programs 15 60)
    heddle_fuzz(${device} ${device} ops 10 40)
    heddle_fuzz(${device} ${device} graphs 2 10)
  endforeach()

  heddle_conformance(reference reference 1 1)
  foreach(target portable rdna3 sm_80)
    heddle_conformance(reference.${target} reference:${target} 0.4 1)
  endforeach()
  foreach(target rdna4 nvidia-vulkan)
    heddle_conformance(reference.${target} reference:${target} 0 1)
  endforeach()
  # Compiling takes most of the time here, and lavapipe's the longest, so they take samples.
  heddle_conformance(cuda-sim.sm_90a cuda-sim:sm_90a 0 1)
  heddle_conformance(cuda-sim.sm_80 cuda-sim:sm_80 0.1 0.1)
  heddle_conformance(cuda-sim.sm_75 cuda-sim:sm_75 0 0.1)
  # lavapipe's subgroups have 4, 8 or 16 lanes at these vector widths.
  heddle_conformance(vulkan.256 vulkan 0.06 0.5 LP_NATIVE_VECTOR_WIDTH=256)
  set_tests_properties(conform.vulkan.256.sweep tools PROPERTIES COST 2000)  # The longest start first.
  foreach(width 128 512)
    heddle_conformance(vulkan.${width} vulkan 0.06 0.06 LP_NATIVE_VECTOR_WIDTH=${width})
  endforeach()
  heddle_conformance(vulkan.portable vulkan:portable 0.05 0.05)
endif()
