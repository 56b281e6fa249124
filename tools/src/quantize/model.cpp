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
    {"f32", 0},      {"f16", 1},     {"q4_0", 2},   {"q4_1", 3},   {"q8_0", 7},     {"q5_0", 8},
    {"q5_1", 9},     {"q2_k", 10},   {"q3_k", 11},  {"q4_k", 14},  {"q5_k", 16},    {"q6_k", 18},
    {"iq4_nl", 25},  {"iq4_xs", 30}, {"bf16", 32},  {"mxfp4", 38}, {"iq2_xxs", 19}, {"iq2_xs", 20},
    {"iq3_xxs", 23}, {"iq1_s", 24},  {"iq3_s", 26}, {"iq2_s", 28}, {"iq1_m", 31},   {"tq1_0", 36},
    {"tq2_0", 37},   {"nvfp4", 39},  {"q1_0", 40},  {"q2_0", 41},
};

}  // namespace

void check_whole(const TensorFile& file, const std::string& path) {
  const MetadataValue* part = find_value(file.metadata(), "split.no");
  if (part != nullptr && to_json_text(*part) != "0")
    reject("{} is one part of a split model. Give the first, whose name has -00001-of-", path);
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
