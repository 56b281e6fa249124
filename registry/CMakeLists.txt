heddle_library(registry USES tensor)
