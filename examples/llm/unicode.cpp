#include "unicode.hpp"

#include <utf8proc.h>

#include <cstdlib>
#include <memory>

#include "model.hpp"

namespace llm {
namespace {

const utf8proc_uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

size_t checked(utf8proc_ssize_t length) {
  if (length < 0) reject("cannot read the text: {}", utf8proc_errmsg(length));
  return size_t(length);
}

/// The bytes of the first character if it is a space, or else 0.
size_t leading_space(std::string_view text) {
  utf8proc_int32_t letter = 0;
  const size_t length = checked(utf8proc_iterate(bytes_of(text), std::ssize(text), &letter));
  const utf8proc_property_t* kind = utf8proc_get_property(letter);
  const bool is_space =
      kind->category == UTF8PROC_CATEGORY_ZS || kind->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
      kind->bidi_class == UTF8PROC_BIDI_CLASS_B || kind->bidi_class == UTF8PROC_BIDI_CLASS_S;
  return is_space ? length : 0;
}

}  // namespace

std::string to_nfc(std::string_view text) {
  utf8proc_uint8_t* result = nullptr;
  const size_t length =
      checked(utf8proc_map(bytes_of(text), std::ssize(text), &result,
                           utf8proc_option_t(UTF8PROC_STABLE | UTF8PROC_COMPOSE)));
  const std::unique_ptr<void, decltype(&std::free)> owner(result, std::free);
  return {reinterpret_cast<const char*>(result), length};
}

std::string_view strip_left(std::string_view text) {
  while (const size_t length = leading_space(text)) text.remove_prefix(length);
  return text;
}

std::string_view strip_right(std::string_view text) {
  for (size_t at = text.size(); at-- > 0;) {
    if ((text[at] & 0xc0) == 0x80) continue;  // Inside a character.
    if (leading_space(text.substr(at)) == 0) break;
    text = text.substr(0, at);
  }
  return text;
}

}  // namespace llm
