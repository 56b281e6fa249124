// Tensors in `.npy`, `.safetensors` and `.gguf` files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "heddle/tensor/host_tensor.hpp"

namespace heddle {

struct MetadataArray;

/// GGUF's types of value, in the order of its numbers for them. Safetensors has only strings.
using MetadataValue = std::variant<uint8_t, int8_t, uint16_t, int16_t, uint32_t, int32_t, float,
                                   bool, std::string, MetadataArray, uint64_t, int64_t, double>;

struct MetadataArray {
  /// The alternatives of `MetadataValue`, in the same order.
  std::variant<std::vector<uint8_t>, std::vector<int8_t>, std::vector<uint16_t>,
               std::vector<int16_t>, std::vector<uint32_t>, std::vector<int32_t>,
               std::vector<float>, std::vector<bool>, std::vector<std::string>,
               std::vector<MetadataArray>, std::vector<uint64_t>, std::vector<int64_t>,
               std::vector<double>>
      items;
};

struct MetadataEntry {
  std::string key;
  MetadataValue value;
};

using Metadata = std::vector<MetadataEntry>;

/// Null if there is no such key.
const MetadataValue* find_value(const Metadata& metadata, std::string_view key);
/// For showing it. Bytes that are not UTF-8 are replaced.
std::string to_json_text(const MetadataValue& value);

/// An open file. It is mapped, not read. A tensor keeps the mapping alive, and its pages leave
/// memory when its last copy goes.
class TensorFile {
 public:
  struct Entry {
    std::string name;  ///< For `.npy`, the file's stem. Scales are part of their tensor's entry.
    std::string note;  ///< What reading it changes or assumes, or why it cannot be read.
    std::function<HostTensor()> read;
    std::optional<Element> element;  ///< Empty if it cannot be read.
    std::string element_name;        ///< If it cannot be read, the file's name for its type.
    Shape shape;
    uint64_t bytes = 0;  ///< In the file, with its scales. 0 if that is not known.
    /// Only for f64, which `read` narrows: its own bytes, in row-major order.
    std::function<Bytes()> read_wide = {};
  };

  /// Sharded safetensors are opened by their index, or by its folder, and a split GGUF model by its
  /// first part.
  explicit TensorFile(const std::filesystem::path& path, const Formats& formats = {});

  /// In the file's order.
  const std::vector<Entry>& entries() const { return entries_; }
  /// Without what describes heddle's own quantised tensors.
  const Metadata& metadata() const { return metadata_; }
  /// The name may be empty if the file holds one tensor. It may be a part's, such as `w.scales`, or
  /// `experts.NAME` for the stack of each `experts.N.NAME`.
  const Entry& entry(std::string_view name = {}) const;
  HostTensor read(std::string_view name = {}) const;
  bool contains(std::string_view name) const { return find(name) != nullptr; }

 private:
  const Entry* find(std::string_view name) const;

  std::filesystem::path path_;
  std::vector<Entry> entries_, parts_;
  Metadata metadata_;
};

struct NamedTensor {
  std::string name;
  HostTensor tensor;
};

/// The extension chooses the kind of file, which appears whole or not at all.
void write_tensors(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors,
                   const Metadata& metadata = {});

struct PlannedTensor {
  std::string name;
  TensorType type;
  std::function<HostTensor()> make;
  /// In place of `make`, an entry's `read_wide`: f32 is then written as f64.
  std::function<Bytes()> make_wide = {};
};

/// The same, but each tensor is made, written and dropped in turn. What the kind of file cannot
/// hold fails before the first is made.
void stream_tensors(const std::filesystem::path& path, const std::vector<PlannedTensor>& tensors,
                    const Metadata& metadata = {});

}  // namespace heddle
