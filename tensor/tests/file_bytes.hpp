// Files spelled out byte by byte, so that the readers are not judged by the writers.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "heddle/tensor/files.hpp"

namespace heddle::testing {

template <class... Numbers>
std::string bytes_of(Numbers... numbers) {
  return (std::string(reinterpret_cast<const char*>(&numbers), sizeof numbers) + ...);
}

inline std::string safetensors(const std::string& header, const std::string& data) {
  return bytes_of(uint64_t{header.size()}) + header + data;
}

inline bool same_bytes(const HostTensor& a, const HostTensor& b) {
  return a.type() == b.type() &&
         std::ranges::equal(a.planes(), b.planes(), [](const Bytes& x, const Bytes& y) {
           return std::ranges::equal(x.span(), y.span());
         });
}

/// Each entry as `name type`, in order.
inline std::vector<std::string> listing(const TensorFile& file) {
  std::vector<std::string> lines;
  for (const TensorFile::Entry& entry : file.entries())
    lines.push_back(entry.name + " " + entry.element_name + to_string(entry.shape));
  return lines;
}

}  // namespace heddle::testing
