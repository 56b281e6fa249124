// Arithmetic that kernels share.
#pragma once

#include "heddle/ir/expr.hpp"

namespace heddle {

inline constexpr uint32_t kExponentBits = 0x7f800000;

/// Of an f32, or of its bits. It goes by those, which no driver may reason away.
inline Expr is_finite(Expr value) { return (bitcast(u32, value) & kExponentBits) != kExponentBits; }

}  // namespace heddle
