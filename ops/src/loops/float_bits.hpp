// The fields of an f32, beside `kExponentBits`.
#pragma once

#include "heddle/ops/arithmetic.hpp"

namespace heddle::ops {

inline constexpr uint32_t kSignBit = 0x80000000, kFractionBits = 0x7fffff;

}  // namespace heddle::ops
