# The fuzz targets of heddle's own parsers. An ordinary build runs them on their seeds.
file(GLOB targets CONFIGURE_DEPENDS *.cpp)
list(FILTER targets EXCLUDE REGEX /main.cpp$)

if(NOT HEDDLE_LIBFUZZER)
  add_library(heddle_fuzz_targets OBJECT ${targets})
  # Only libFuzzer can link this one. It is compiled so that it is linted.
  add_library(heddle_fuzz_main OBJECT main.cpp)
  foreach(target heddle_fuzz_targets heddle_fuzz_main)
    heddle_compile_options(${target})
    target_compile_options(${target} PRIVATE -O0)
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
    target_link_libraries(${target} PRIVATE heddle::heddle)
  endforeach()
  heddle_tests(parsers)
  target_link_libraries(test_parsers PRIVATE heddle_fuzz_targets)
  return()
endif()

# No parser reaches a device or a compiler, so those are left out.
set(sources support/src/*.cpp ir/src/*.cpp tensor/src/*.cpp registry/src/*.cpp ops/src/*.cpp
    graph/src/text/*.cpp graph/src/passes/*.cpp graph/src/analyses.cpp graph/src/builder.cpp
    graph/src/calibration.cpp graph/src/name_index.cpp graph/src/fusion/blocks.cpp
    graph/src/fusion/copies.cpp graph/src/fusion/merge.cpp graph/src/fusion/operands.cpp
    runtime/src/disk_cache*.cpp runtime/src/tuning_table.cpp)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${sources})
heddle_executable(fuzz_parsers main.cpp ${targets} ${sources})
foreach(folder support ir tensor registry ops graph runtime)
  target_include_directories(fuzz_parsers PRIVATE ${PROJECT_SOURCE_DIR}/${folder}/include
                             ${PROJECT_SOURCE_DIR}/${folder}/internal ${PROJECT_SOURCE_DIR}/${folder}/src)
endforeach()
target_include_directories(fuzz_parsers PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(fuzz_parsers PRIVATE PkgConfig::heddle_xxhash nlohmann_json::nlohmann_json
                      heddle_rapidjson)
target_precompile_headers(fuzz_parsers PRIVATE
  <algorithm> <cmath> <functional> <map> <memory> <set> <unordered_map> <fmt/format.h>)
# ccache cannot serve what uses a precompiled header.
set_target_properties(fuzz_parsers PROPERTIES CXX_COMPILER_LAUNCHER "")
