#include "legalise/soft_float.hpp"

#include "heddle/ir/builder.hpp"

namespace heddle::detail::inline codegen {
namespace {

constexpr uint32_t kSign = 0x80000000;
constexpr uint32_t kInfinityBits = 0x7f800000;
constexpr uint32_t kNan = 0x7fc00000;

/// An f32 as significand · 2^power, the significand's leading one at bit 23 unless it is zero.
struct Parts {
  Expr sign, magnitude, significand, power;

  explicit Parts(Expr value)
      : sign(bitcast(u32, value) & kSign), magnitude(bitcast(u32, value) & ~kSign) {
    const Expr exponent = max(magnitude >> 23, 1);
    const Expr stored = magnitude - ((exponent - 1) << 23);
    const Expr shift = leading_zeros(stored) - 8;
    significand = stored << shift;
    power = bitcast(i32, exponent - shift) - 150;
  }
  Expr is_zero() const { return magnitude == 0; }
  Expr is_infinite() const { return magnitude == kInfinityBits; }
  Expr is_nan() const { return magnitude > kInfinityBits; }
};

/// Shifts a number below 2^31 right, and sets the lowest bit if any set bit is lost.
Expr shift_right_sticky(Expr value, Expr count) {
  count = min(count, 31);
  return value >> count | min(value & ((1 << count) - 1), 1);
}

Expr round_off(Expr value, uint32_t bits) {
  return (value + ((1U << (bits - 1)) - 1) + (value >> bits & 1)) >> bits;
}

/// The bits of the f32 nearest to `number` · 2^power. `number` is below 2^31, and not zero.
Expr round_to_f32(Expr number, Expr power) {
  const Expr shift = leading_zeros(number) - 1;
  const Expr exponent = power - bitcast(i32, shift) + 157;
  const Expr aligned = shift_right_sticky(number << shift, bitcast(u32, max(1 - exponent, 0)));
  // The leading one, or a carry out of the rounding, adds itself to the exponent field.
  return min((bitcast(u32, clamp(exponent, 1, 255) - 1) << 23) + round_off(aligned, 7),
             kInfinityBits);
}

Expr with_specials(const Parts& a, const Parts& b, Expr ordinary, Expr zero, Expr infinite) {
  const Expr magnitude = select(zero, 0, select(infinite, kInfinityBits, ordinary));
  return bitcast(f32, select(a.is_nan() || b.is_nan() || (zero && infinite), kNan,
                             (a.sign ^ b.sign) | magnitude));
}

}  // namespace

Expr soft_is_nan(Expr value) { return (bitcast(u32, value) & ~kSign) > kInfinityBits; }

Expr soft_mul(Expr a, Expr b) {
  const Parts x(a);
  const Parts y(b);
  const Expr left = x.significand << 7;
  const Expr right = y.significand << 7;
  const Expr product = mul_high(left, right) | min(left * right, 1);
  return with_specials(x, y, round_to_f32(product, x.power + y.power + 18),
                       x.is_zero() || y.is_zero(), x.is_infinite() || y.is_infinite());
}

Expr soft_div(Expr a, Expr b) {
  const Parts x(a);
  const Parts y(b);
  // The device's division is within 2.5 ulp, which is 10 units of this 26-bit quotient. Start
  // below the true one, where the remainder is exact in wrapping arithmetic, and climb.
  const Expr ratio = cast(f32, bitcast(i32, x.significand)) /
                     cast(f32, bitcast(i32, max(y.significand, 1U << 23)));
  Expr quotient = bitcast(u32, cast(i32, ratio * 0x1p25F)) - 15;
  Expr remainder = (x.significand << 25) - quotient * y.significand;
  for (uint32_t step = 16; step > 0; step /= 2) {
    const Expr fits = y.significand * step <= remainder;
    quotient = select(fits, quotient + step, quotient);
    remainder = select(fits, remainder - y.significand * step, remainder);
  }
  const Expr rounded = round_to_f32(quotient << 1 | min(remainder, 1), x.power - y.power - 26);
  return with_specials(x, y, rounded, x.is_zero() || y.is_infinite(),
                       x.is_infinite() || y.is_zero());
}

Expr soft_add(Expr a, Expr b) {
  const Expr first = bitcast(u32, a);
  const Expr second = bitcast(u32, b);
  const Expr swap = (first & ~kSign) < (second & ~kSign);
  const Parts large(select(swap, second, first));
  const Parts small(select(swap, first, second));
  const Expr opposed = large.sign != small.sign;
  const Expr term =
      shift_right_sticky(small.significand << 6, bitcast(u32, large.power - small.power));
  const Expr sum = (large.significand << 6) + select(opposed, -term, term);
  const Expr finite =
      select(sum == 0, large.sign & small.sign, large.sign | round_to_f32(sum, large.power - 6));
  const Expr special = select(small.is_infinite() && opposed, kNan, large.sign | large.magnitude);
  return bitcast(f32, select(large.magnitude < kInfinityBits, finite, special));
}

Expr soft_to_f32(Expr integer) {
  const bool is_signed = integer.type() == i32;
  const Expr magnitude = bitcast(u32, is_signed ? abs(integer) : integer);
  const Expr halve = magnitude >> 31;
  const Expr bits =
      select(magnitude == 0, 0,
             round_to_f32(magnitude >> halve | (magnitude & halve), bitcast(i32, halve)));
  return bitcast(f32, is_signed ? bits | (bitcast(u32, integer) & kSign) : bits);
}

Expr soft_unpack_f16(Expr bits) {
  constexpr uint32_t kRebias = 112U << 23;
  const Expr magnitude = bits & 0x7fff;
  const Expr normal = (magnitude << 13) + select(magnitude < 0x7c00, kRebias, 2 * kRebias);
  const Expr subnormal = bitcast(u32, cast(f32, bitcast(i32, magnitude)) * 0x1p-24F);
  return bitcast(f32, select(magnitude < 0x400, subnormal, normal) | (bits & 0x8000) << 16);
}

Expr soft_pack_f16(Expr value) {
  const Expr bits = bitcast(u32, value);
  const Expr magnitude = bits & ~kSign;
  const Expr exponent = magnitude >> 23;
  const Expr subnormal = shift_right_sticky((magnitude & 0x7fffff) | 0x800000, 113 - exponent);
  const Expr rounded = round_off(select(exponent < 113, subnormal, magnitude - (112U << 23)), 13);
  return select(soft_is_nan(value), 0x7e00, min(rounded, 0x7c00) | (bits >> 16 & 0x8000));
}

}  // namespace heddle::detail::inline codegen
