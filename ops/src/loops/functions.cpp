#include "loops/functions.hpp"

#include <array>
#include <numbers>

#include "loops/float_bits.hpp"

namespace heddle::ops {
namespace {

Expr polynomial(Expr x, std::initializer_list<double> from_highest) {
  Expr sum;
  for (const double term : from_highest) sum = sum.empty() ? Expr(term) : fma(x, sum, term);
  return sum;
}

/// Of an angle within ±π/4, after so many quarter turns.
std::pair<Expr, Expr> after_quarters(Expr quarters, Expr angle) {
  const Expr square = angle * angle;
  const Expr cosine = polynomial(square, {1.0 / 40320, -1.0 / 720, 1.0 / 24, -0.5, 1});
  const Expr sine = angle * polynomial(square, {1.0 / 362880, -1.0 / 5040, 1.0 / 120, -1.0 / 6, 1});
  const Expr swap = (quarters & 1) != 0;
  const Expr across = select(swap, -sine, cosine);
  const Expr up = select(swap, cosine, sine);
  return {select(quarters < 2, across, -across), select(quarters < 2, up, -up)};
}

/// The nearest quarter turn, and the angle from there.
std::pair<Expr, Expr> in_quarters(Expr phase) {
  const Expr quarters = (phase + (1U << 29)) >> 30;
  return {quarters,
          cast(f32, bitcast(i32, phase - (quarters << 30))) * (std::numbers::pi * 0x1p-31)};
}

/// For a size of at least 1/2. Of the bits of 1/2π, those before some 64 give only whole turns.
Expr phase_of(Expr radians) {
  constexpr std::array<double, 7> kInverseTwoPi = {0,          0x28be60db, 0x9391054a, 0x7f09d5f4,
                                                   0x7d4d3770, 0x36d8a566, 0x4f10e410};
  const Memory table = radians.builder().table("inverse_two_pi", u32, kInverseTwoPi);
  const Expr bits = bitcast(u32, radians);
  const Expr first_bit = max(bits >> 23 & 0xff, 118) - 118;
  const auto word = [&](uint32_t index) {
    const Expr place = first_bit / 32 + index;
    return table.load(place) << first_bit % 32 |
           table.load(place + 1) >> 1 >> (31 - first_bit % 32);
  };
  const Expr significand = (bits & kFractionBits) | (kFractionBits + 1);
  const Expr phase = significand * word(0) + mul_high(significand, word(1));
  return select(radians < 0, 0 - phase, phase);
}

Expr is_positive_subnormal(Expr x) { return bitcast(u32, x) - 1 < kFractionBits; }

/// A positive subnormal number times 2¹⁴⁹, and any other as it is.
Expr lifted(Expr x) { return select(is_positive_subnormal(x), cast(f32, bitcast(u32, x)), x); }

/// For the low `bits` of the exponent.
Expr by_squaring(Expr base, Expr exponent, uint32_t bits) {
  Expr product = base.builder().constant(base.type().scalar, 1);
  for (uint32_t bit = 0; bit < bits; ++bit, base = base * base)
    product = select((exponent >> bit & 1) != 0, product * base, product);
  return product;
}

Expr integer_power(Expr base, Expr exponent) {
  const Expr product = by_squaring(base, exponent, 32);
  return base.type() == u32 ? product : select(exponent < 0 && abs(base) != 1, 0, product);
}

/// Of two magnitudes, given by their bits. A driver need not divide the very large or small.
Expr ratio_of(Expr small, Expr large) {
  const auto scaled = [&](Expr bits) {
    const Expr size = bitcast(f32, bits);
    const Expr raised = select(bits <= kFractionBits, cast(f32, bits) * 0x1p-85, size * 0x1p64);
    return select(bitcast(f32, large) < 1, raised, size * 0.25);
  };
  const Expr finite = select(large == kExponentBits, 0, scaled(small) / scaled(large));
  return select(small == large, cast(f32, large != 0), finite);
}

Expr winner(Expr a_wins, Expr a, Expr b) {
  return select(a.type() == f32 ? a_wins || is_nan(a) : a_wins, a, b);
}

}  // namespace

std::pair<Expr, Expr> cos_and_sin_of_phase(Expr phase) {
  const auto [quarters, angle] = in_quarters(phase);
  return after_quarters(quarters, angle);
}

std::pair<Expr, Expr> cos_and_sin(Expr radians) {
  const auto [quarters, angle] = in_quarters(phase_of(radians));
  const Expr is_small = abs(radians) < 0.75;
  const auto [cosine, sine] =
      after_quarters(select(is_small, 0, quarters), select(is_small, radians, angle));
  return {select(is_finite(radians), cosine, NAN), select(is_finite(radians), sine, NAN)};
}

Expr full_log2(Expr x) { return log2(lifted(x)) - select(is_positive_subnormal(x), 149.0F, 0.0F); }

Expr full_log(Expr x) {
  return log(lifted(x)) - select(is_positive_subnormal(x), 149 * std::numbers::ln2, 0.0F);
}

Expr full_rsqrt(Expr x) {
  return rsqrt(lifted(x)) * select(is_positive_subnormal(x), std::exp2(74.5), 1.0F);
}

Expr softplus(Expr x) {
  // log(1 + t) is 2 atanh(t / (2 + t)), whose series keeps the digits of a small t.
  const Expr decay = exp(-abs(x));
  const Expr z = decay / (decay + 2);
  return select(x < 0, 0, x) + z * polynomial(z * z, {2.0 / 15, 2.0 / 13, 2.0 / 11, 2.0 / 9,
                                                      2.0 / 7, 2.0 / 5, 2.0 / 3, 2});
}

Expr angle_of(Expr y, Expr x) {
  using std::numbers::pi;
  const Expr up = bitcast(u32, y) & ~kSignBit;
  const Expr across = bitcast(u32, x) & ~kSignBit;
  const Expr slope = ratio_of(min(up, across), max(up, across));
  // The series is taken within π/8 of 0 or of π/4.
  const Expr is_steep = slope > std::numbers::sqrt2 - 1;
  const Expr z = select(is_steep, (slope - 1) / (slope + 1), slope);
  const Expr rest = z * polynomial(z * z, {1.0 / 17, -1.0 / 15, 1.0 / 13, -1.0 / 11, 1.0 / 9,
                                           -1.0 / 7, 1.0 / 5, -1.0 / 3, 1});
  const Expr octant = select(is_steep, rest + pi / 4, rest);
  const Expr quadrant = select(up > across, pi / 2 - octant, octant);
  const Expr size = select(bitcast(i32, x) < 0, pi - quadrant, quadrant);
  return select(max(up, across) > kExponentBits, NAN,
                bitcast(f32, bitcast(u32, size) | (bitcast(u32, y) ^ up)));
}

Expr lesser(Expr a, Expr b) { return winner(a < b, a, b); }
Expr greater(Expr a, Expr b) { return winner(a > b, a, b); }

Expr exact_remainder(Expr a, Expr b) {
  if (a.type() != f32) return a % b;
  const auto size_of_bits = [](Expr value) { return bitcast(u32, value) & 0x7fffffff; };
  const auto exponent = [&](Expr value) { return max(size_of_bits(value) >> 23, 1); };
  const auto digits = [&](Expr value) {
    return size_of_bits(value) - ((exponent(value) - 1) << 23);
  };
  // The dividend's digits are shifted up to the divisor's exponent, a byte at a time.
  Expr rest = digits(a) % digits(b);
  Expr gap = exponent(a) - exponent(b);
  for (int step = 0; step < 32; ++step) {
    const Expr shift = min(gap, 8);
    rest = (rest << shift) % digits(b);
    gap = gap - shift;
  }
  const Expr size = cast(f32, rest) * 0x1p-23 * bitcast(f32, exponent(b) << 23);
  const Expr signed_size = bitcast(f32, bitcast(u32, size) | (bitcast(u32, a) & 0x80000000U));
  const Expr has_none = !is_finite(a) || size_of_bits(b) == 0 || size_of_bits(b) > kExponentBits;
  return select(has_none, NAN, select(size_of_bits(a) < size_of_bits(b), a, signed_size));
}

Expr power(Expr base, Expr exponent) {
  if (base.type() != f32) return integer_power(base, exponent);
  const Expr size = bitcast(f32, bitcast(u32, base) & 0x7fffffff);
  const Expr is_whole = floor(exponent) == exponent;
  const Expr is_odd = is_whole && floor(exponent * 0.5) * 2 != exponent;
  // Products are exact where the result can be, as for 3⁶.
  const Expr by_products =
      by_squaring(select(exponent < 0, 1 / size, size), cast(u32, abs(exponent)), 6);
  const Expr by_logarithm = select(size == 1, 1, exp2(exponent * full_log2(size)));
  const Expr result = select(is_whole && abs(exponent) < 64, by_products, by_logarithm);
  return select(base < 0 && is_finite(base) && !is_whole, NAN,
                select(is_odd && bitcast(i32, base) < 0, -result, result));
}

}  // namespace heddle::ops
