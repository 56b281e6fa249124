// Functions of an f32 that the IR lacks, or promises too little of.
#pragma once

#include <utility>

#include "heddle/ir/builder.hpp"

namespace heddle::ops {

/// Of `phase` · 2⁻³² turns. A driver's own are promised only to 2⁻¹¹.
std::pair<Expr, Expr> cos_and_sin_of_phase(Expr phase);
/// Of any angle, to a few ulp or 2⁻²⁸.
std::pair<Expr, Expr> cos_and_sin(Expr radians);

// These do not take a subnormal number for 0.
Expr full_log2(Expr x);
Expr full_log(Expr x);
Expr full_rsqrt(Expr x);

/// log(1 + exp(x)).
Expr softplus(Expr x);
/// As C's `pow`, of f32s. Integers wrap, and a negative exponent truncates.
Expr power(Expr base, Expr exponent);
/// C's atan2, to 16 ulp.
Expr angle_of(Expr y, Expr x);
// NaN on either side comes through.
Expr lesser(Expr a, Expr b);
Expr greater(Expr a, Expr b);
/// C's fmod, or for integers its %.
Expr exact_remainder(Expr a, Expr b);

}  // namespace heddle::ops
