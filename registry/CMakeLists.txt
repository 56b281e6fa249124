heddle_library(registry USES tensor LINKS ${CMAKE_DL_LIBS})
