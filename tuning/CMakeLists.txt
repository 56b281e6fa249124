heddle_library(tuning USES conformance)
heddle_cold_code(heddle_tuning)
# The tuner's header is among conformance's, so whoever links that target gets the tuner too.
target_link_libraries(heddle_conformance INTERFACE heddle_tuning)
