heddle_library(ops USES registry)
