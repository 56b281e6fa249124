// Tensors in `.npy` and `.safetensors` files.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "heddle/tensor/host_tensor.hpp"

namespace heddle {

/// An open file. It is mapped, not read, and its tensors keep the mapping alive.
class TensorFile {
 public:
  struct Entry {
    std::string name;  ///< For `.npy`, the file's stem. Scales are part of their tensor's entry.
    std::string note;  ///< What reading it changes, such as f64 to f32.
    std::function<HostTensor()> read;
  };

  explicit TensorFile(const std::filesystem::path& path, const Formats& formats = {});

  const std::vector<Entry>& entries() const { return entries_; }
  /// The name may be empty if the file holds one tensor.
  const Entry& entry(std::string_view name = {}) const;
  HostTensor read(std::string_view name = {}) const;

 private:
  std::filesystem::path path_;
  std::vector<Entry> entries_;
};

struct NamedTensor {
  std::string name;
  HostTensor tensor;
};

/// The extension chooses the kind of file, which appears whole or not at all.
void write_tensors(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors);

}  // namespace heddle
