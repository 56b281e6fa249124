#pragma once

#include <cstdint>

#include "heddle/ir/type.hpp"

namespace heddle::detail::inline tensor {

/// As `to_bits`, for an i64 too.
inline int64_t stored_bits(Scalar type, double value) {
  if (type != i64) return to_bits(type, value);
  return value >= 0x1p63 ? INT64_MAX : int64_t(rounded_to(i64, value));
}

}  // namespace heddle::detail::inline tensor
