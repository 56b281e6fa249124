// The types that the math ops compute in.
#pragma once

#include "heddle/ir/type.hpp"

namespace heddle::detail {

/// Bytes and bools are computed in i32, so their results saturate only as they are stored.
constexpr Scalar computed_in(Scalar a, Scalar b = i32) {
  return is_float(a) || is_float(b) ? f32 : a == u32 || b == u32 ? u32 : i32;
}

}  // namespace heddle::detail
