#include "model.hpp"

#include <map>
#include <utility>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"

namespace heddle::tools {
namespace {

using detail::reject;

/// GGUF's `general.file_type` for a model that is mostly in each format.
const std::map<std::string, uint32_t> kFileTypes = {
    {"f32", 0},     {"f16", 1},     {"q4_0", 2},  {"q4_1", 3},   {"q8_0", 7},  {"q5_0", 8},
    {"q5_1", 9},    {"q2_k", 10},   {"q3_k", 11}, {"q4_k", 14},  {"q5_k", 16}, {"q6_k", 18},
    {"iq4_nl", 25}, {"iq4_xs", 30}, {"bf16", 32}, {"mxfp4", 38},
};

std::optional<int64_t> number_in(const TensorFile& file, std::string_view key) {
  const MetadataValue* value = find_value(file.metadata(), key);
  return value == nullptr ? std::nullopt : detail::parse_integer(to_json_text(*value));
}

std::string ending_of(int64_t part, int64_t parts) {
  return fmt::format("-{:05}-of-{:05}.gguf", part + 1, parts);
}

}  // namespace

std::vector<TensorFile> open_model(const std::filesystem::path& path, const Formats& formats) {
  std::vector<TensorFile> files = {TensorFile(path, formats)};
  const int64_t parts = number_in(files[0], "split.count").value_or(1);
  if (parts <= 1) return files;
  const std::string first = path;
  const std::string ending = ending_of(0, parts);
  if (number_in(files[0], "split.no").value_or(0) != 0 || !first.ends_with(ending)) {
    reject("{} is one part of a split model. Give the first, whose name ends in {}", first, ending);
  }
  int64_t tensors = std::ssize(files[0].entries());
  for (int64_t part = 1; part < parts; ++part) {
    const std::string next = first.substr(0, first.size() - ending.size()) + ending_of(part, parts);
    try {
      tensors += std::ssize(files.emplace_back(next, formats).entries());
    } catch (const Error& error) {
      reject("part {} of the split model: {}", part + 1, error.what());
    }
    if (number_in(files.back(), "split.no") != part)
      reject("{} is not part {} of a split model", next, part + 1);
  }
  if (const auto listed = number_in(files[0], "split.tensors.count"); listed && listed != tensors)
    reject("the split model {} has {} tensors, and its parts hold {}", first, *listed, tensors);
  return files;
}

Metadata carry_metadata(const Metadata& metadata, const Element& format) {
  Metadata carried;
  for (const MetadataEntry& entry : metadata) {
    if (entry.key.starts_with("split.")) continue;
    if (entry.key == "general.file_type") {
      if (const auto found = kFileTypes.find(to_string(format)); found != kFileTypes.end())
        carried.push_back({entry.key, found->second});
      continue;
    }
    carried.push_back(entry);
    // Safetensors hold these numbers as text.
    const auto* text = std::get_if<std::string>(&entry.value);
    if (text != nullptr &&
        (entry.key == "general.alignment" || entry.key == "general.quantization_version")) {
      if (const auto number = detail::parse_integer(*text);
          number && std::in_range<uint32_t>(*number))
        carried.back().value = uint32_t(*number);
    }
  }
  return carried;
}

}  // namespace heddle::tools
