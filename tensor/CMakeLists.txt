heddle_library(tensor USES ir LINKS nlohmann_json::nlohmann_json)
