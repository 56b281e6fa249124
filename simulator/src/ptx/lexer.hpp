#pragma once

#include <cstdint>
#include <string_view>

namespace heddle::sim {

/// Splits PTX into words, strings and single marks. An opcode with its modifiers is one word.
class Lexer {
 public:
  explicit Lexer(std::string_view text) : rest_(text) {}

  /// Empty at the end of the text, and before the first `next`.
  std::string_view peek() const { return token_; }
  uint32_t line() const { return line_; }

  std::string_view next();
  bool accept(std::string_view token);
  void expect(std::string_view token);
  std::string_view word();
  /// Drops the current token and what follows it on its line.
  void skip_line();

 private:
  void skip_blanks();
  size_t word_length() const;

  std::string_view rest_;
  std::string_view token_;
  uint32_t line_ = 1;
};

}  // namespace heddle::sim
