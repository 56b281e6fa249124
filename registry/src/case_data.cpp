#include <charconv>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/registry/op.hpp"

namespace heddle::data {

CaseData values(std::vector<double> values) {
  return [values = std::move(values)](const TensorType& type, uint64_t) {
    return HostTensor::from_values(type, values);
  };
}

CaseData uniform(double low, double high) {
  return [=](const TensorType& type, uint64_t seed) {
    return HostTensor::random(type, seed, low, high);
  };
}

CaseData by_index(std::function<double(int64_t)> value) {
  return [value = std::move(value)](const TensorType& type, uint64_t) {
    std::vector<double> all(type.count());
    for (size_t i = 0; i < all.size(); ++i) all[i] = value(int64_t(i));
    return HostTensor::from_values(type, all);
  };
}

CaseData hex(std::vector<std::string> planes) {
  return [planes = std::move(planes)](const TensorType& type, uint64_t) {
    std::vector<Bytes> all;
    for (const std::string& text : planes) {
      std::vector<std::byte> bytes;
      for (size_t i = 0; i < text.size(); i += 2) {
        uint8_t byte = 0;
        if (i + 2 > text.size() ||
            std::from_chars(&text[i], &text[i + 2], byte, 16).ptr != &text[i + 2])
          detail::reject("'{}' is not pairs of hexadecimal digits", text);
        bytes.push_back(std::byte(byte));
      }
      all.emplace_back(std::move(bytes));
    }
    return HostTensor(type, all);
  };
}

}  // namespace heddle::data
