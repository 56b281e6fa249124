// The fields of a GGUF header: numbers, strings and metadata values.
#pragma once

#include <string>
#include <string_view>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/tensor/files.hpp"

namespace heddle::detail::inline tensor {

class GgufReader {
 public:
  explicit GgufReader(std::string_view bytes) : rest_(bytes), whole_(bytes.size()) {}

  size_t left() const { return rest_.size(); }
  std::string_view take(uint64_t size) {
    if (size > rest_.size()) reject("it is truncated within its header");
    check_limit(size);
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }
  template <class Number>
  Number number() {
    Number value{};
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }
  std::string string() { return std::string(take(number<uint64_t>())); }
  /// The length of a list. The rest of the file must have `least_bytes` for each of its items.
  uint64_t count(std::string_view what, size_t least_bytes);
  /// A type's number, and then a value of that type.
  MetadataValue value();

 private:
  /// Fails if the header, with `more` bytes after those that were taken, is too long.
  void check_limit(uint64_t more) const;

  std::string_view rest_;
  size_t whole_;
};

struct GgufWriter {
  std::string bytes;

  template <class Number>
  void number(Number value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void string(std::string_view text) {
    number<uint64_t>(text.size());
    bytes += text;
  }
  void value(const MetadataValue& value);
};

}  // namespace heddle::detail::inline tensor
