#pragma once

#include <fmt/format.h>

#include "heddle/ir/error.hpp"

namespace heddle::ops {

/// Fails because the caller's input is wrong.
template <class... Args>
[[noreturn]] void reject(fmt::format_string<const Args&...> format, const Args&... args) {
  throw Error(ErrorKind::input, fmt::format(format, args...));
}

}  // namespace heddle::ops
