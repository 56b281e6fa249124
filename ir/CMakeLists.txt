heddle_library(ir USES support LINKS PkgConfig::heddle_xxhash)
