#include "quantize/scheme_rounding.hpp"

#include <bit>
#include <cmath>

namespace heddle::ops::quantize {
namespace {

using Scale = Scheme::Scale;

Expr size_bits(Expr value) { return bitcast(u32, value) & ~kSignBit; }

/// The code of a size within the type's range, given as f32 bits: the nearest, or the next `up`.
Expr float_code(const SmallFloat& type, Expr size, bool up) {
  const uint32_t dropped = 23 - type.mantissa_bits;
  const Expr nudge =
      up ? Expr((1U << dropped) - 1) : (size >> dropped & 1) + ((1U << (dropped - 1)) - 1);
  const Expr normal = ((size + nudge) >> dropped) - ((127 - type.bias) << type.mantissa_bits);
  const Expr steps = bitcast(f32, size) * std::exp2(type.bias - 1 + type.mantissa_bits);
  return select(size < ((128 - type.bias) << 23), cast(u32, up ? ceil(steps) : round(steps)),
                normal);
}

Expr stored_scale(const Scheme& scheme, Expr scale, Expr is_zero) {
  const ScaleLimits limits = ScaleLimits::of(scheme.scale);
  const Expr size = clamp(size_bits(scale), std::bit_cast<uint32_t>(limits.least),
                          std::bit_cast<uint32_t>(limits.largest));
  if (scheme.scale == Scale::ue8m0) return cast(u8, select(is_zero, 1, (size + 0x7fffff) >> 23));
  if (scheme.scale == Scale::ue4m3)
    return cast(u8,
                select(is_zero, 0, float_code(SmallFloat::of(Scheme::Value::e4m3), size, true)));
  return cast(scheme.scale_type(),
              bitcast(f32, select(is_zero, 0, size | (bitcast(u32, scale) & kSignBit))));
}

}  // namespace

Expr reach_of(Expr bits, size_t side, size_t sides) {
  // With its sign set, a value on the other side compares as not finite.
  const Expr size = sides == 1 ? bits & ~kSignBit : side == 0 ? bits : bits ^ kSignBit;
  return select(size < kExponentBits, size, 0);
}

Expr computed_scale(const Scheme& scheme, Expr range) {
  return stored_scale(scheme, strict_div(range, scale_divisor(scheme)), size_bits(range) == 0);
}

Expr given_scale(const Scheme& scheme, Expr scale) {
  return stored_scale(scheme, scale, size_bits(scale) == 0 || size_bits(scale) > kExponentBits);
}

bool has_nan_code(const Scheme& scheme) {
  return scheme.is_float() && SmallFloat::of(scheme.value).nan != 0;
}

bool can_keep_nan(const Scheme& scheme) {
  return has_nan_code(scheme) || scheme.level != Scheme::Level::none;
}

uint32_t nan_scale_bits(const Scheme& scheme) {
  if (scheme.scale == Scale::ue8m0) return 0xff;
  if (scheme.scale == Scale::ue4m3) return SmallFloat::of(Scheme::Value::e4m3).nan;
  return to_bits(scheme.scale_type(), NAN);
}

Expr code_of(const Scheme& scheme, Expr value, Expr scale, Expr zero) {
  const Expr ratio = scale.empty() ? value : strict_div(value, scale);
  if (!scheme.is_float()) {
    // Clamping before the zero is added keeps a saturated integer from wrapping.
    const Expr shift = zero.empty() ? value.builder().constant(i32, 0) : cast(i32, zero);
    const Expr code =
        clamp(cast(i32, round(ratio)), scheme.lowest_code() - shift, scheme.highest_code() - shift);
    return bitcast(u32, code + shift) & ((1U << scheme.bits) - 1);
  }
  const SmallFloat type = SmallFloat::of(scheme.value);
  const Expr size = min(size_bits(ratio), std::bit_cast<uint32_t>(float(type.largest)));
  const Expr code = float_code(type, size, false) | bitcast(u32, ratio) >> 31 << (type.bits - 1);
  // A ratio is also NaN for 0 / 0, in a group of zeros.
  return select(size_bits(value) > kExponentBits, type.nan,
                select(size_bits(ratio) > kExponentBits, 0, code));
}

}  // namespace heddle::ops::quantize
