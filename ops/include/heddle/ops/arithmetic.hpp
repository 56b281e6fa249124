// Arithmetic that kernels share.
#pragma once

#include <cmath>
#include <string_view>

#include "heddle/ir/expr.hpp"

namespace heddle {

inline constexpr double kInfinity = HUGE_VAL;
inline constexpr uint32_t kExponentBits = 0x7f800000;

/// Of an f32, or of its bits. It goes by those, which no driver may reason away.
inline Expr is_finite(Expr value) { return (bitcast(u32, value) & kExponentBits) != kExponentBits; }

/// Bytes and bools are computed in i32, so their results saturate only as they are stored.
Scalar computed_in(Scalar a, Scalar b = i32);
/// The same, for an op that can compute in i64.
Scalar computed_in_or_i64(Scalar a, Scalar b = i32);

/// By name: relu, gelu, gelu_tanh, silu or sigmoid. Any other changes nothing.
Expr activate(std::string_view activation, Expr x);

}  // namespace heddle
