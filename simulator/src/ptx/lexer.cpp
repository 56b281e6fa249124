#include "ptx/lexer.hpp"

#include <algorithm>

#include "fault.hpp"

namespace heddle::sim {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_word_part(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$' ||
         c == '%' || c == '.';
}

}  // namespace

std::string_view Lexer::next() {
  const std::string_view current = token_;
  skip_blanks();
  size_t length = std::max<size_t>(word_length(), 1);
  if (rest_.starts_with('"')) {
    const size_t close = rest_.find('"', 1);
    if (close == std::string_view::npos) refuse("a string does not end");
    length = close + 1;
  }
  token_ = rest_.substr(0, length);
  rest_.remove_prefix(token_.size());
  return current;
}

bool Lexer::accept(std::string_view token) {
  if (token_ != token) return false;
  next();
  return true;
}

void Lexer::expect(std::string_view token) {
  if (!accept(token)) refuse("expected '{}', found '{}'", token, token_);
}

std::string_view Lexer::word() {
  if (token_.empty()) refuse("the text ends early");
  if (!is_word_part(token_[0])) refuse("expected a name or a number, found '{}'", token_);
  return next();
}

void Lexer::skip_line() {
  rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
  next();
}

void Lexer::skip_blanks() {
  while (!rest_.empty()) {
    size_t length = 1;
    if (rest_.starts_with("//")) {
      length = std::min(rest_.find('\n'), rest_.size());
    } else if (rest_.starts_with("/*")) {
      length = std::min(rest_.find("*/", 2), rest_.size() - 2) + 2;
      line_ += std::ranges::count(rest_.substr(0, length), '\n');
    } else if (rest_[0] == '\n') {
      ++line_;
    } else if (rest_[0] != ' ' && rest_[0] != '\t' && rest_[0] != '\r') {
      return;
    }
    rest_.remove_prefix(length);
  }
}

size_t Lexer::word_length() const {
  size_t length = 0;
  while (length < rest_.size()) {
    const char c = rest_[length];
    // Directives may be written with no space between them: .reg.b32
    if (c == '.' && length > 0 && rest_[0] == '.') break;
    const bool is_exponent_sign = (c == '-' || c == '+') && length > 2 && is_digit(rest_[0]) &&
                                  rest_[1] == '.' && rest_[length - 1] == 'e';
    if (is_word_part(c) || is_exponent_sign)
      ++length;
    else if (rest_.substr(length).starts_with("::"))
      length += 2;
    else
      break;
  }
  return length;
}

}  // namespace heddle::sim
