heddle_library(tensor USES ir LINKS $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
