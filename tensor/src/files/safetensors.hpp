// Safetensors are read in two steps: the arrays of one or more files are listed, and then those
// that make up a quantised tensor are joined.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "files/readers.hpp"

namespace heddle::detail::inline tensor {

/// Ends the key of the metadata entry that gives a quantised tensor's type.
inline constexpr std::string_view kTypeSuffix = ".type";

struct SafeArray {
  std::string dtype;  ///< The file's name for its type.
  Shape shape;
  Bytes bytes;
  /// Empty for a type that heddle does not have. An 8-bit float is given as its bits.
  std::optional<StoredArray> stored;
  std::string fault = {};  ///< Why its shard cannot be read, which leaves only its name known.
};

struct SafeArrays {
  std::vector<std::string> order;  ///< Without those that are borrowed.
  std::map<std::string, SafeArray> by_name;
  std::map<std::string, std::string> metadata;

  const SafeArray* find(const std::string& name) const {
    const auto found = by_name.find(name);
    return found == by_name.end() ? nullptr : &found->second;
  }
  /// One that exists. Fails if its shard cannot be read.
  const SafeArray& at(const std::string& name) const;
};

SafeArrays list_arrays(const Bytes& file);
/// If an index beside the file makes it a shard, adds the rest of the layers that it holds parts
/// of. Says whether there are other shards.
bool borrow_from_other_shards(const std::filesystem::path& path, SafeArrays& arrays);
Contents join_arrays(SafeArrays arrays, const std::filesystem::path& folder,
                     const Formats& formats);

/// Fails if it is past the limit on the size of JSON.
std::string_view as_json_text(const Bytes& bytes);
nlohmann::json json_of(const MetadataValue& value);

}  // namespace heddle::detail::inline tensor
