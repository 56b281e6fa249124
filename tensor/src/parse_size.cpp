#include <algorithm>

#include "heddle/support/fail.hpp"
#include "heddle/support/strings.hpp"
#include "heddle/tensor/dim.hpp"

namespace heddle {
namespace {

class SizeParser {
 public:
  SizeParser(std::string_view text, const std::function<Dim(std::string_view)>& named)
      : text_(text), rest_(text), named_(named) {}

  Dim whole() {
    constexpr size_t kLongest = 500;
    if (text_.size() > kLongest) detail::reject("a size has at most {} characters", kLongest);
    Dim size = sum();
    if (!detail::trim(rest_).empty()) refuse();
    return size;
  }

 private:
  [[noreturn]] void refuse() const {
    detail::reject("'{}' is not a size, which is numbers and names joined by + - * // %", text_);
  }

  bool accept(std::string_view sign) {
    rest_ = detail::trim(rest_);
    if (!rest_.starts_with(sign)) return false;
    rest_.remove_prefix(sign.size());
    return true;
  }

  Dim sum() {
    for (Dim size = term();;) {
      if (accept("+")) {
        size = size + term();
      } else if (accept("-")) {
        size = size - term();
      } else {
        return size;
      }
    }
  }

  Dim term() {
    for (Dim size = factor();;) {
      if (accept("*")) {
        size = size * factor();
      } else if (accept("//")) {
        size = size / factor();
      } else if (accept("%")) {
        size = size % factor();
      } else {
        return size;
      }
    }
  }

  Dim factor() {
    if (accept("(")) {
      Dim size = sum();
      if (!accept(")")) refuse();
      return size;
    }
    const std::string_view word(rest_.begin(),
                                std::ranges::find_if_not(rest_, detail::is_identifier_character));
    rest_.remove_prefix(word.size());
    if (detail::is_identifier(word)) return named_(word);
    const std::optional<int64_t> number = detail::parse_integer(word);
    if (!number || *number > kMaxDim) refuse();
    return *number;
  }

  std::string_view text_, rest_;
  const std::function<Dim(std::string_view)>& named_;
};

}  // namespace

Dim parse_size(std::string_view text, const std::function<Dim(std::string_view name)>& named) {
  return SizeParser(text, named).whole();
}

}  // namespace heddle
