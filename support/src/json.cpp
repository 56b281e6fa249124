#include "heddle/support/json.hpp"

#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "heddle/support/fail.hpp"

namespace heddle::detail::inline support {
namespace {

using Json = nlohmann::json;

/// Fails before a parser has spent memory or stack on it. nlohmann's callback could tell, but makes
/// it take quadratic time.
void check_json_depth(std::string_view text) {
  constexpr int kDeepest = 64;
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char character = text[i];
    if (character == '"') in_string = !in_string;
    if (character == '\\') ++i;
    if (in_string) continue;
    if (depth > 0 && (character == ']' || character == '}')) --depth;
    if ((character == '[' || character == '{') && ++depth > kDeepest)
      reject("its JSON nests more than {} deep", kDeepest);
  }
}

/// Makes a document of the reader's events.
class Builder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Builder> {
 public:
  explicit Builder(Json& document) : next_(&document) {}

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): so RapidJSON finds them.
  bool Null() { return add(nullptr); }
  bool Bool(bool value) { return add(value); }
  bool Int(int value) { return add(value); }
  bool Uint(unsigned value) { return add(value); }
  bool Int64(int64_t value) { return add(value); }
  bool Uint64(uint64_t value) { return add(value); }
  bool Double(double value) { return add(value); }
  bool String(const char* text, size_t size, bool) { return add(std::string(text, size)); }
  bool Key(const char* text, size_t size, bool) {
    next_ = &(*open_.back())[std::string(text, size)];
    return true;
  }
  bool StartObject() { return open(Json::object()); }
  bool StartArray() { return open(Json::array()); }
  bool EndObject(size_t) { return close(); }
  bool EndArray(size_t) { return close(); }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

 private:
  bool add(Json value) {
    if (!open_.empty() && open_.back()->is_array()) next_ = &open_.back()->emplace_back();
    *next_ = std::move(value);
    return true;
  }
  bool open(Json container) {
    add(std::move(container));
    open_.push_back(next_);
    return true;
  }
  bool close() {
    open_.pop_back();
    return true;
  }

  std::vector<Json*> open_;
  Json* next_;
};

}  // namespace

Json parse_json(std::string_view text) {
  check_json_depth(text);
  return Json::parse(text);
}

Json parse_python_json(std::string_view text) {
  check_json_depth(text);
  rapidjson::MemoryStream bytes(text.data(), text.size());
  // This skips a byte order mark.
  rapidjson::EncodedInputStream<rapidjson::UTF8<>, rapidjson::MemoryStream> stream(bytes);
  Json document;
  Builder builder(document);
  constexpr unsigned kFlags = rapidjson::kParseNanAndInfFlag | rapidjson::kParseFullPrecisionFlag |
                              rapidjson::kParseValidateEncodingFlag;
  const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream, builder);
  if (!result.IsError()) return document;
  const std::string_view before = text.substr(0, result.Offset());
  reject("it is {} at line {}, column {}: {}",
         before.size() == text.size() ? "truncated, so not JSON," : "not JSON",
         std::ranges::count(before, '\n') + 1, before.size() - before.rfind('\n'),
         rapidjson::GetParseError_En(result.Code()));
}

}  // namespace heddle::detail::inline support
