heddle_library(conformance USES graph)
