// `fail` and `reject`, with messages that can name the IR's types.
#pragma once

#include "heddle/ir/type.hpp"
#include "heddle/support/fail.hpp"

template <>
struct fmt::formatter<heddle::Type> : fmt::formatter<std::string> {
  auto format(heddle::Type type, format_context& context) const {
    return formatter<std::string>::format(heddle::to_string(type), context);
  }
};
template <>
struct fmt::formatter<heddle::Scalar> : fmt::formatter<heddle::Type> {};
