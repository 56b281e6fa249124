heddle_library(ir LINKS PkgConfig::heddle_xxhash)
