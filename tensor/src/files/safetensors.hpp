// Safetensors are read in two steps: the arrays of one or more files are listed, and then those
// that make up a quantised tensor are joined.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "files/readers.hpp"

namespace heddle::detail {

/// Ends the key of the metadata entry that gives a quantised tensor's type.
inline constexpr std::string_view kTypeSuffix = ".type";

struct SafeArray {
  std::string dtype;  ///< The file's name for its type.
  Shape shape;
  Bytes bytes;
  /// Empty for a type that heddle does not have. An 8-bit float is given as its bits.
  std::optional<StoredArray> stored;
};

struct SafeArrays {
  std::vector<std::string> order;
  std::map<std::string, SafeArray> by_name;
  std::map<std::string, std::string> metadata;

  const SafeArray* find(const std::string& name) const {
    const auto found = by_name.find(name);
    return found == by_name.end() ? nullptr : &found->second;
  }
};

Contents join_arrays(const SafeArrays& arrays, const std::filesystem::path& folder,
                     const Formats& formats);

/// What the configuration beside a file says of its AWQ or GPTQ layers.
struct LayerConfig {
  explicit LayerConfig(const std::filesystem::path& folder);

  std::string checkpoint_format;  ///< GPTQ's.
  std::string version;            ///< AWQ's.
  int64_t group_size = 0;
  bool is_found = false;
  std::string fault;  ///< Why it could not be read.
};

struct LayerType {
  std::string text;  ///< As `parse_type` takes it.
  std::string note;
};

/// The type of the layer whose codes are `NAME.qweight`. Fails if it is neither AWQ nor GPTQ.
LayerType layer_type(const std::string& name, const SafeArrays& arrays, const LayerConfig& config);

/// Within the limits on size and depth. What is not JSON fails with the library's exception.
nlohmann::json parse_json(std::string_view text);
nlohmann::json json_of(const MetadataValue& value);

}  // namespace heddle::detail
