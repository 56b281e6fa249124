#include "heddle/support/json.hpp"

#include <array>
#include <cmath>
#include <functional>
#include <nlohmann/json.hpp>

#include "heddle/support/fail.hpp"

namespace heddle::detail::inline support {
namespace {

using Json = nlohmann::json;

/// What Python writes for the numbers that JSON lacks.
constexpr std::array<std::pair<std::string_view, double>, 3> kPythonNumbers = {
    {{"NaN", NAN}, {"Infinity", HUGE_VAL}, {"-Infinity", -HUGE_VAL}}};

/// Visits each place outside the strings. It fails on deep nesting, before a parser has spent
/// memory or stack on that. nlohmann's callback could tell, but makes it take quadratic time.
void scan_json(std::string_view text, const std::function<void(size_t& place)>& visit = {}) {
  constexpr int kDeepest = 64;
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char character = text[i];
    if (character == '"') in_string = !in_string;
    if (character == '\\') ++i;
    if (in_string || i == text.size()) continue;
    if (depth > 0 && (character == ']' || character == '}')) --depth;
    if ((character == '[' || character == '{') && ++depth > kDeepest)
      reject("its JSON nests more than {} deep", kDeepest);
    if (visit) visit(i);
  }
}

void restore_numbers(Json& value) {
  if (value.is_structured()) {
    for (Json& part : value) restore_numbers(part);
  }
  for (const auto& [word, number] : kPythonNumbers) {
    if (value.is_string() && value == '\0' + std::string(word)) value = number;
  }
}

}  // namespace

Json parse_json(std::string_view text) {
  scan_json(text);
  return Json::parse(text);
}

Json parse_python_json(std::string_view text) {
  // Those numbers pass through the parser as strings that start with a zero.
  std::string quoted;
  size_t copied = 0;
  scan_json(text, [&](size_t& place) {
    for (const auto& [word, number] : kPythonNumbers) {
      if (!text.substr(place).starts_with(word)) continue;
      quoted += fmt::format(R"({}"\u0000{}")", text.substr(copied, place - copied), word);
      copied = place + word.size();
      place = copied - 1;
      return;
    }
  });
  quoted += text.substr(copied);
  try {
    Json document = Json::parse(quoted);
    if (copied > 0) restore_numbers(document);
    return document;
  } catch (const Json::exception& error) {
    const auto* syntax = dynamic_cast<const Json::parse_error*>(&error);
    std::string_view why = error.what();
    why = why.substr(0, why.find("; last read"));  // Which may be any bytes.
    reject("it is {}not JSON: {}",
           syntax != nullptr && syntax->byte > quoted.size() ? "truncated, so " : "",
           why.substr(why.find("] ") + 2));
  }
}

}  // namespace heddle::detail::inline support
