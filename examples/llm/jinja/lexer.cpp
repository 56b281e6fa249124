#include "jinja/lexer.hpp"

#include <cctype>
#include <nlohmann/json.hpp>

#include "model.hpp"
#include "unicode.hpp"

namespace llm::jinja {
namespace {

bool take(std::string_view& rest, std::string_view text) {
  if (!rest.starts_with(text)) return false;
  rest.remove_prefix(text.size());
  return true;
}

/// After a backslash.
std::string take_escape(std::string_view& rest) {
  constexpr std::string_view kLetters = "nrtabfv\\'\"", kValues = "\n\r\t\a\b\f\v\\'\"";
  const std::string_view escape = rest.substr(0, rest.starts_with('u') ? 5 : 1);
  rest.remove_prefix(escape.size());
  if (escape == "\n") return "";
  if (const size_t at = kLetters.find(escape); at != std::string_view::npos) return {kValues[at]};
  if (escape[0] > 0 && escape.find_first_of("uxUN01234567") != 0) return "\\" + std::string(escape);
  const auto letter = nlohmann::json::parse(fmt::format(R"("\{}")", escape), nullptr, false);
  if (!letter.is_string()) reject("the escape \\{} is not supported", escape);
  return letter;
}

std::string take_token(std::string_view& rest) {
  if (const char quote = rest[0]; take(rest, "'") || take(rest, "\"")) {
    std::string token = "'";
    while (!take(rest, {&quote, 1})) {
      if (rest.empty()) reject("a string is not closed");
      const char letter = rest[0];
      rest.remove_prefix(1);
      token += letter == '\\' ? take_escape(rest) : std::string{letter};
    }
    return token;
  }
  size_t length = 0;
  while (length < rest.size() && (std::isalnum(uint8_t(rest[length])) != 0 || rest[length] == '_'))
    ++length;
  for (const char* pair : {"==", "!=", "<=", ">=", "//", "**"})
    if (rest.starts_with(pair)) length = 2;
  std::string token(rest.substr(0, std::max<size_t>(length, 1)));
  rest.remove_prefix(token.size());
  return token;
}

/// With the spaces that it strips. A block's end also takes a newline.
bool take_end(std::string_view& rest, const std::string& end) {
  if (take(rest, "-" + end)) {
    rest = strip_left(rest);
    return true;
  }
  if (end != "}}" && (take(rest, "+" + end) || take(rest, end + "\n"))) return true;
  return take(rest, end);
}

/// After its opening, whose second character is `kind`.
Tokens take_tag(std::string_view& rest, char kind) {
  const std::string end = {kind == '{' ? '}' : kind, '}'};
  Tokens tokens = kind == '{' ? Tokens{"{{"} : Tokens{};
  for (int braces = 0; braces > 0 || !take_end(rest, end);) {
    if (rest.empty()) reject("a tag has no {}", end);
    if (kind == '#' || std::isspace(uint8_t(rest[0])) != 0) {
      rest.remove_prefix(1);
    } else {
      const std::string& token = tokens.emplace_back(take_token(rest));
      braces += int{token == "{"} - int{token == "}"};
    }
  }
  return tokens;
}

/// Every line ends in \n but the last.
std::string with_plain_newlines(std::string_view rest) {
  std::string text;
  while (!rest.empty()) {
    text += rest[0] == '\r' ? '\n' : rest[0];
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : 1);
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

}  // namespace

std::vector<Tokens> tags_of(std::string_view source) {
  const std::string whole = with_plain_newlines(source);
  std::vector<Tokens> tags;
  for (std::string_view rest = whole; !rest.empty();) {
    const bool starts_line = rest.size() == whole.size() || *(rest.data() - 1) == '\n';
    std::string_view text =
        rest.substr(0, std::min({rest.find("{{"), rest.find("{%"), rest.find("{#")}));
    rest.remove_prefix(text.size());
    if (rest.empty()) {
      tags.push_back({"{{", "'" + std::string(text)});
      break;
    }
    const char kind = rest[1];
    rest.remove_prefix(2);
    if (take(rest, "-")) {
      text = strip_right(text);
    } else if (!take(rest, "+") && kind != '{') {
      // A block takes its indentation with it.
      const size_t line = text.rfind('\n') + 1;
      if ((line > 0 || starts_line) && strip_left(text.substr(line)).empty())
        text = text.substr(0, line);
    }
    tags.push_back({"{{", "'" + std::string(text)});
    if (Tokens tag = take_tag(rest, kind); !tag.empty()) tags.push_back(std::move(tag));
  }
  return tags;
}

}  // namespace llm::jinja
