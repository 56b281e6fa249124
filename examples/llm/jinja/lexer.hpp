// Cuts a template into text and tags.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace llm::jinja {

/// A string is a quote and then its value.
using Tokens = std::vector<std::string>;

/// A statement's tokens. Text and `{{ }}` become statements too, whose first token is `{{`.
std::vector<Tokens> tags_of(std::string_view source);

}  // namespace llm::jinja
