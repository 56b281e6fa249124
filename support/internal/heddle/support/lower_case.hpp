#pragma once

#include <string>
#include <string_view>

namespace heddle::detail::inline support {

/// Only ASCII's letters change, whatever the locale.
inline std::string lower_case(std::string_view text) {
  std::string lowered(text);
  for (char& letter : lowered) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lowered;
}

}  // namespace heddle::detail::inline support
