heddle_library(support LINKS PkgConfig::heddle_xxhash nlohmann_json::nlohmann_json
               Threads::Threads ${CMAKE_DL_LIBS})
heddle_cold_code(heddle_support)
# Every other folder uses this one, so these come last among the libraries of a program.
target_link_libraries(heddle_support INTERFACE $<BUILD_INTERFACE:${heddle_cxx_library}>
                      $<INSTALL_INTERFACE:heddle::dependencies>)
