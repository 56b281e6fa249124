#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <vector>

#include "heddle/ir/error.hpp"

namespace heddle::detail::inline support {

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<const Args&...> format,
                       const Args&... args) {
  throw Error(kind, fmt::format(format, args...));
}

/// Fails because the caller's input is wrong.
template <class... Args>
[[noreturn]] void reject(fmt::format_string<const Args&...> format, const Args&... args) {
  fail(ErrorKind::input, format, args...);
}

/// What to say after "there is no `name`": the nearest of `known`, and the list if it is short.
std::string suggest(std::string_view name, const std::vector<std::string>& known);

}  // namespace heddle::detail::inline support
