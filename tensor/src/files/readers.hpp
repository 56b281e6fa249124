// What the readers and writers of each kind of file share.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "heddle/tensor/files.hpp"

namespace heddle::detail::inline tensor {

struct Contents {
  std::vector<TensorFile::Entry> entries;
  std::vector<TensorFile::Entry> parts;  ///< The arrays that make up quantised entries.
  Metadata metadata;
  bool is_one_shard = false;  ///< Of a model that has others.
};

Contents read_npy(const Bytes& file, const std::string& name);
Contents read_gguf(const Bytes& file, const Formats& formats);
/// If it is the first part of a split GGUF model, adds the tensors of the others.
void add_later_parts(Contents& first, const std::filesystem::path& path, const Formats& formats);
/// For each `experts.0.NAME`, `experts.1.NAME` and so on, their stack `experts.NAME`.
std::vector<TensorFile::Entry> stacks_of_experts(const Contents& contents);
Contents read_safetensors(const Bytes& file, const std::filesystem::path& path,
                          const Formats& formats);
/// `folder` is where the shards and their configuration are.
Contents read_safetensors_index(const Bytes& file, const std::filesystem::path& folder,
                                const Formats& formats);

/// What stands before the data. It and each tensor are padded to a multiple of `alignment`.
struct Header {
  std::string bytes;
  uint64_t alignment = 1;
};

Header npy_header(const std::vector<PlannedTensor>& tensors, const Metadata& metadata);
Header gguf_header(const std::vector<PlannedTensor>& tensors, const Metadata& metadata);
Header safetensors_header(const std::vector<PlannedTensor>& tensors, const Metadata& metadata);

inline uint64_t round_up(uint64_t size, uint64_t alignment) {
  return (size + alignment - 1) / alignment * alignment;
}

inline std::string_view as_text(const Bytes& bytes) {
  return {reinterpret_cast<const char*>(bytes.span().data()), bytes.size()};
}

inline constexpr std::string_view kIndexEnding = ".safetensors.index.json";
/// Sorted. A folder that cannot be listed has none.
std::vector<std::filesystem::path> files_ending_in(const std::filesystem::path& folder,
                                                   std::string_view ending);

Bytes map_file(const std::filesystem::path& path);
/// Fails if they are of a mapped file that has been written over, which could give a bus error.
void require_unchanged(const Bytes& bytes);
/// The same bytes of an unchanged file. Their pages leave memory when the last copy goes.
Bytes borrow_pages(const Bytes& mapped);

enum class FileKind : uint8_t { npy, safetensors, gguf, json };
/// Goes by the first bytes. Anything else fails, and is named for what it is.
FileKind kind_of(const Bytes& file);

/// A tensor of one plane as a file holds it. With `wide`, its elements are f64, read as f32.
struct StoredArray {
  TensorType type;
  Bytes bytes;
  bool wide = false;

  size_t element_size() const { return wide ? 8 : size_of(type.element.scalar()); }
  size_t expected_bytes() const { return size_t(type.count()) * element_size(); }
  HostTensor read() const;
  /// `bytes` must be mapped.
  TensorFile::Entry entry(const std::string& name) const;
};

TensorFile::Entry unreadable(const std::string& name, const std::string& element,
                             const Shape& shape, uint64_t bytes, const std::string& why);

}  // namespace heddle::detail::inline tensor
