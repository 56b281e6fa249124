// A scheme's rounding rules in a kernel. Sizes are compared and clamped as integers, and divisions
// are strict, so every device writes the host's bytes.
#pragma once

#include "heddle/tensor/scheme.hpp"
#include "loops/float_bits.hpp"

namespace heddle::ops::quantize {

/// How far an f32, given as its bits, reaches from zero, or 0 if it is not finite. Of two `sides`,
/// the first is above zero and the second below.
Expr reach_of(Expr bits, size_t side, size_t sides);

/// An element of the plane of scales, for a range or an amax, or for a scale that a caller gives.
Expr computed_scale(const Scheme& scheme, Expr range);
Expr given_scale(const Scheme& scheme, Expr scale);

/// The bits of an f32 value's code, as a u32. `scale` and the u8 `zero` may be empty.
Expr code_of(const Scheme& scheme, Expr value, Expr scale, Expr zero);

// For `keep_nan`, which uses a code if there is one, and otherwise the scale.
bool has_nan_code(const Scheme& scheme);
bool can_keep_nan(const Scheme& scheme);
uint32_t nan_scale_bits(const Scheme& scheme);

}  // namespace heddle::ops::quantize
