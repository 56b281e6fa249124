// As much of Jinja as chat templates use for a turn without tools, set up as transformers does.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace llm::jinja {

/// Fails, and names it, if the template reaches something that is not supported.
std::string render(std::string_view source, const nlohmann::json& variables);

}  // namespace llm::jinja
