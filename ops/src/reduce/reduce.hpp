#pragma once

#include "builtin.hpp"

namespace heddle::ops::reduce {

/// A sum of integers wraps only if it is to be an integer.
inline Scalar sum_type(const OpCall& call) {
  const Scalar x = call.input("x").element.scalar();
  const Scalar y = call.outputs[0].element.scalar();
  constexpr int64_t kMostBytes = 1 << 23;
  const Dim& length = call.input("x").shape[axis_of(call)];
  const bool may_wrap =
      size_of(x) >= 4 || (length.is_named() ? length.bound : length.size) > kMostBytes;
  if (may_wrap && is_float(y)) return f32;
  return is_signed(x) || is_float(x) || y != u32 ? computed_in_or_i64(x) : u32;
}

/// For the monoid of that name.
inline Scalar folded_in(std::string_view fold, const OpCall& call) {
  if (fold == "add") return sum_type(call);
  const bool gives_floats = is_float(call.outputs[0].element.scalar());
  return fold == "mul" && gives_floats ? f32 : computed_in_or_i64(call.input("x").element.scalar());
}

}  // namespace heddle::ops::reduce
