heddle_library(ir LINKS PkgConfig::heddle_xxhash)
# Every other folder uses this one, so these come last among the libraries of a program.
target_link_libraries(heddle_ir INTERFACE $<BUILD_INTERFACE:${heddle_cxx_library}>
                      $<INSTALL_INTERFACE:heddle::dependencies>)
