#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace heddle::detail::inline ir {

/// As `Scanner::string` reads it back.
std::string in_quotes(std::string_view text);

/// Reads a `.hd` file a token at a time. Blanks and `#` comments are skipped, line ends are not.
class Scanner {
 public:
  explicit Scanner(std::string_view text);

  /// The next token's first character: '\n' at the end of a line, and '\0' at the end of the text.
  char peek();
  bool accept(char expected);
  void expect(char expected);
  /// Requires the end of a line, and moves to the next line that holds something.
  void end_line();
  void skip_blank_lines();

  /// A run of letters, digits and `_ . + -`, which may be empty.
  std::string_view peek_word();
  std::string_view word(std::string_view what);
  bool accept_word(std::string_view expected);
  uint32_t number();
  std::string string();
  /// The text up to the first of `ends` outside square brackets, or the end of the line, trimmed.
  std::string_view until(std::string_view ends);
  /// Whether a `name=value` comes next.
  bool at_setting();

  /// Fails with "expected `what`", and says what stands there instead.
  [[noreturn]] void unexpected(std::string_view what);

  /// Where the latest token starts. An error is reported there.
  size_t token_start() const { return token_start_; }
  void blame(size_t position) { token_start_ = position; }
  /// `line:column`, counted from 1.
  std::string place() const;

 private:
  std::string_view text_;
  size_t position_ = 0;
  size_t token_start_ = 0;
};

}  // namespace heddle::detail::inline ir
