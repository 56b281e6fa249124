heddle_library(graph USES registry runtime)
