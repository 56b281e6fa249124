#include "heddle/ir/detail/scanner.hpp"

#include <algorithm>
#include <charconv>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"

namespace heddle::detail::inline ir {
namespace {

void check_how_saved(std::string_view text) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    reject("this file is UTF-16. Save it as UTF-8");
  if (text.find('\n') == text.npos && trim(text).find('\r') != text.npos)
    reject("this file's lines end in CR alone. Save it with LF or CRLF");
}

}  // namespace

std::string in_quotes(std::string_view text) {
  std::string out = "\"";
  for (const char character : text) {
    const auto byte = static_cast<unsigned char>(character);
    const bool escape = byte < 0x20 || byte == 0x7f || character == '"' || character == '\\';
    out += escape ? fmt::format("\\{:02x}", byte) : std::string(1, character);
  }
  return out + '"';
}

Scanner::Scanner(std::string_view text) : text_(text) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text_.starts_with(kByteOrderMark)) text_.remove_prefix(kByteOrderMark.size());
}

char Scanner::peek() {
  if (position_ == 0) check_how_saved(text_);
  position_ = std::min(text_.find_first_not_of(" \t\r", position_), text_.size());
  if (text_.substr(position_).starts_with('#'))
    position_ = std::min(text_.find('\n', position_), text_.size());
  token_start_ = position_;
  if (position_ == text_.size()) return '\0';
  if (text_[position_] == '\0') reject("this is not a text file: it holds a zero byte");
  return text_[position_];
}

bool Scanner::accept(char expected) {
  if (peek() != expected) return false;
  ++position_;
  return true;
}

void Scanner::expect(char expected) {
  if (!accept(expected)) unexpected(fmt::format("'{}'", expected));
}

void Scanner::skip_blank_lines() {
  while (accept('\n')) {
  }
}

void Scanner::end_line() {
  if (peek() != '\n' && peek() != '\0') unexpected("the end of the line");
  skip_blank_lines();
}

std::string_view Scanner::peek_word() {
  peek();
  const std::string_view rest = text_.substr(position_);
  const auto* end = std::ranges::find_if_not(
      rest, [](char c) { return is_identifier_character(c) || c == '.' || c == '+' || c == '-'; });
  return {rest.begin(), end};
}

std::string_view Scanner::word(std::string_view what) {
  const std::string_view found = peek_word();
  if (found.empty()) unexpected(what);
  position_ += found.size();
  return found;
}

bool Scanner::accept_word(std::string_view expected) {
  if (peek_word() != expected) return false;
  position_ += expected.size();
  return true;
}

uint32_t Scanner::number() {
  std::string_view digits = peek_word();
  const size_t length = digits.size();
  const bool hexadecimal = digits.starts_with("0x");
  if (hexadecimal) digits.remove_prefix(2);
  uint32_t value = 0;
  const auto [end, error] =
      std::from_chars(digits.data(), digits.data() + digits.size(), value, hexadecimal ? 16 : 10);
  if (error != std::errc{} || end != digits.data() + digits.size())
    unexpected("a number from 0 to 4294967295");
  position_ += length;
  return value;
}

std::string Scanner::string() {
  expect('"');
  std::string value;
  while (position_ < text_.size() && text_[position_] != '\n') {
    const char character = text_[position_++];
    if (character == '"') return value;
    if (character != '\\') {
      value += character;
      continue;
    }
    const std::string_view digits = text_.substr(position_, 2);
    unsigned char byte = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), byte, 16).ptr -
            digits.data() !=
        2) {
      reject("a backslash in a string is followed by two hexadecimal digits");
    }
    value += char(byte);
    position_ += 2;
  }
  reject("this string has no closing quote");
}

std::string_view Scanner::until(std::string_view ends) {
  peek();
  for (int depth = 0; position_ < text_.size(); ++position_) {
    const char character = text_[position_];
    if (character == '\n' || character == '#' || (depth == 0 && ends.find(character) != ends.npos))
      break;
    depth += int(character == '[') - int(character == ']');
  }
  return trim(text_.substr(token_start_, position_ - token_start_));
}

bool Scanner::at_setting() {
  const std::string_view name = peek_word();
  return !name.empty() && text_.substr(position_ + name.size()).starts_with('=');
}

void Scanner::unexpected(std::string_view what) {
  const std::string_view next = peek_word();
  const char character = peek();
  reject("expected {}, not {}", what,
         character == '\0'   ? "the end of the file"
         : character == '\n' ? "the end of the line"
         : !next.empty()     ? fmt::format("'{}'", next)
         : character > ' '
             ? fmt::format("'{}'", character)
             : fmt::format("the byte 0x{:02x}", static_cast<unsigned char>(character)));
}

std::string Scanner::place() const {
  const std::string_view before = text_.substr(0, token_start_);
  return fmt::format("{}:{}", std::ranges::count(before, '\n') + 1,
                     before.size() - before.rfind('\n'));
}

}  // namespace heddle::detail::inline ir
