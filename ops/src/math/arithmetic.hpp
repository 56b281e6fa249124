// How the math ops compute.
#pragma once

#include <cmath>

#include "heddle/registry/estimate.hpp"

namespace heddle::detail {

/// Bytes and bools are computed in i32, so their results saturate only as they are stored.
constexpr Scalar computed_in(Scalar a, Scalar b = i32) {
  return is_float(a) || is_float(b) ? f32 : a == u32 || b == u32 ? u32 : i32;
}

/// An operand's value as a term of a sum. A format's is a product, whose rounding a device may skip
/// by fusing the two.
inline Estimate as_term(double value, const Element& element) {
  return {value,
          element.format() != nullptr && std::isfinite(value) ? std::abs(value) * kF32Ulp / 2 : 0};
}

}  // namespace heddle::detail
