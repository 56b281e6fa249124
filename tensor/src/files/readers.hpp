#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "heddle/tensor/files.hpp"

namespace heddle::detail {

std::vector<TensorFile::Entry> read_npy(const Bytes& file, const std::string& name);
std::vector<TensorFile::Entry> read_safetensors(const Bytes& file, const Formats& formats);

/// What stands before the data in each kind of file.
std::string npy_header(const std::vector<NamedTensor>& tensors);
std::string safetensors_header(const std::vector<NamedTensor>& tensors);

inline std::string_view as_text(const Bytes& bytes) {
  return {reinterpret_cast<const char*>(bytes.span().data()), bytes.size()};
}

/// A plain tensor as a file holds it. With `wide`, its elements are the f64 or i64 that read as
/// the type's f32 or i32.
struct StoredArray {
  TensorType type;
  Bytes bytes;
  bool wide = false;

  size_t element_size() const { return wide ? 8 : size_of(type.element.scalar()); }
  size_t expected_bytes() const { return size_t(type.count()) * element_size(); }
  std::string note() const;
  HostTensor read() const;
};

}  // namespace heddle::detail
