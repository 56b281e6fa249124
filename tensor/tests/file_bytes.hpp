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

struct Array {
  std::string name, dtype;
  std::vector<int64_t> shape;
  std::string bytes = {};  ///< By default zeros.

  int64_t count() const { return TensorType{u8, {shape.begin(), shape.end()}}.count(); }
};

inline std::string safetensors_of(const std::vector<Array>& arrays) {
  std::string header;
  std::string data;
  for (const Array& array : arrays) {
    const size_t start = data.size();
    const int bits = std::stoi(array.dtype.substr(array.dtype.find_first_of("1368")));
    data += array.bytes.empty() ? std::string(array.count() * bits / 8, '\0') : array.bytes;
    header += (header.empty() ? "{\"" : ",\"") + array.name + R"(":{"dtype":")" + array.dtype +
              R"(","shape":)" + to_string(Shape(array.shape.begin(), array.shape.end())) +
              R"(,"data_offsets":[)" + std::to_string(start) + "," + std::to_string(data.size()) +
              "]}";
  }
  return safetensors(header + "}", data);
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
