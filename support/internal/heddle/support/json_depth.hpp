#pragma once

#include <string_view>

#include "heddle/support/fail.hpp"

namespace heddle::detail::inline support {

/// Fails if JSON nests too deep, before a parser has spent memory or stack on it. The parser's own
/// callback could tell, but makes it take quadratic time.
inline void check_json_depth(std::string_view text) {
  constexpr int kDeepest = 64;
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char character = text[i];
    if (character == '"') in_string = !in_string;
    if (character == '\\') ++i;
    if (in_string) continue;
    if (depth > 0 && (character == ']' || character == '}')) --depth;
    if ((character == '[' || character == '{') && ++depth > kDeepest)
      reject("its JSON nests more than {} deep", kDeepest);
  }
}

}  // namespace heddle::detail::inline support
