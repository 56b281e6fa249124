// How the math ops compute.
#pragma once

#include <algorithm>
#include <cmath>

#include "heddle/registry/estimate.hpp"

namespace heddle::detail::inline ops {

/// Bytes and bools are computed in i32, so their results saturate only as they are stored.
constexpr Scalar computed_in(Scalar a, Scalar b = i32) {
  return is_float(a) || is_float(b) ? f32 : a == u32 || b == u32 ? u32 : i32;
}

/// The error of an operand's values as terms of a sum. A format's are a product and perhaps an
/// offset, which a device may fuse with the sum or add in another order.
inline double term_error(const Element& element, std::span<const double> values) {
  if (element.format() == nullptr) return 0;
  double largest = 0;
  for (const double value : values)
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  return largest * kF32Ulp;
}

}  // namespace heddle::detail::inline ops
