# Ahead-of-time exports: a plan as formulas, its manifest, and the C that goes with it. Only the
# command links it.
file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
add_library(heddle_exporter STATIC ${sources})
heddle_compile_options(heddle_exporter)
target_include_directories(heddle_exporter PUBLIC internal)
target_link_libraries(heddle_exporter PUBLIC heddle::graph nlohmann_json::nlohmann_json)
