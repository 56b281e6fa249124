// Float formats, and what PTX does around float arithmetic. There are few branches, for speed.
#pragma once

#include <cmath>
#include <limits>

#include "machine/kernel.hpp"

namespace heddle::sim {

struct FloatFormat {
  uint32_t exponent_bits;
  uint32_t fraction_bits;
  bool has_infinity = true;

  constexpr uint32_t sign() const { return 1U << (exponent_bits + fraction_bits); }
  constexpr uint32_t bias() const { return (1U << (exponent_bits - 1)) - 1; }
  constexpr uint32_t nan() const { return sign() - 1; }
  /// The code of the largest finite value. The next one is infinity, or else NaN.
  constexpr uint32_t largest() const { return nan() - (has_infinity ? 1U << fraction_bits : 1); }
};

inline constexpr FloatFormat kHalf{5, 10};
inline constexpr FloatFormat kBrain{8, 7};
inline constexpr FloatFormat kTensorFloat{8, 10};
inline constexpr FloatFormat kE4m3{4, 3, false};
inline constexpr FloatFormat kE5m2{5, 2};

/// The value of the low bits of `code`.
template <FloatFormat format>
float widen(uint32_t code) {
  constexpr uint32_t kShift = 23 - format.fraction_bits;
  if constexpr (format.exponent_bits == 8) {
    return std::bit_cast<float>(code << kShift);
  } else {
    constexpr auto kSmallest =
        std::bit_cast<float>((128 - format.bias() - format.fraction_bits) << 23);
    const auto magnitude = int32_t(code & format.nan());
    uint32_t bits = (magnitude << kShift) + ((127 - format.bias()) << 23);
    const auto subnormal = std::bit_cast<uint32_t>(float(magnitude) * kSmallest);
    bits = magnitude >> format.fraction_bits == 0 ? subnormal : bits;
    bits |= magnitude > int32_t(format.largest()) ? 0x7f800000 : 0;
    return std::bit_cast<float>(bits | (code & format.sign())
                                           << (kShift + 8 - format.exponent_bits));
  }
}

/// Rounds as `mode` says, and heeds its `finite` and `relu`.
template <FloatFormat format>
uint32_t narrow(Mode mode, double value) {
  constexpr uint64_t kLowest = 1024 - format.bias();
  constexpr auto kOverflow = std::bit_cast<double>(uint64_t{1024 + format.bias() + 1} << 52);
  const bool is_negative = std::signbit(value);
  const double magnitude = std::abs(value) < kOverflow ? std::abs(value) : kOverflow;
  const uint64_t exponent = std::max(std::bit_cast<uint64_t>(magnitude) >> 52, kLowest);
  // The last place of this sum is the format's, so the addition rounds to nearest even.
  const auto lift = std::bit_cast<double>((exponent + 52 - format.fraction_bits) << 52);
  const double sum = magnitude + lift;
  const double lost = magnitude - (sum - lift);
  auto code =
      uint32_t(((exponent - kLowest) << format.fraction_bits) + std::bit_cast<uint64_t>(sum));
  bool stays_finite = mode.finite;
  if (mode.rounding == Rounding::nearest_away) {
    code += lost == lift * 0x1p-53;
  } else if (mode.rounding == (is_negative ? Rounding::down : Rounding::up)) {
    code += lost > 0;
  } else if (mode.rounding != Rounding::nearest_even) {
    code -= lost < 0;
    stays_finite |= !std::isinf(value);
  }
  code = std::min(code, format.largest() + !stays_finite);
  if (is_negative) code = mode.relu ? 0 : code | format.sign();
  return std::isnan(value) ? format.nan() : code;
}

/// The card's f32 arithmetic gives only this NaN.
inline float canonical(float value) {
  return std::bit_cast<float>(std::isnan(value) ? 0x7fffffffU : std::bit_cast<uint32_t>(value));
}
inline double canonical(double value) { return value; }

/// For .ftz.
template <class T>
T flushed(Mode mode, T value, T smallest_normal = std::numeric_limits<T>::min()) {
  return std::abs(value) < (mode.flush ? smallest_normal : 0) ? std::copysign(T{0}, value) : value;
}

/// For .sat.
template <class T>
T saturated(Mode mode, T value) {
  const T clamped = value > 0 ? std::min(value, T{1}) : T{0};
  return mode.saturate ? clamped : value;
}

/// −0 is less than +0. A NaN loses to a number, unless `choice` is set.
template <bool is_maximum, class T>
T extreme(Mode mode, T a, T b) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  const auto [x, y] = std::pair(std::bit_cast<Bits>(a), std::bit_cast<Bits>(b));
  T result = (is_maximum ? a > b : a < b) ? a : b;
  result = a == b ? std::bit_cast<T>(is_maximum ? x & y : x | y) : result;
  result = std::isnan(b) ? a : result;
  return mode.choice != 0 && std::isunordered(a, b) ? std::numeric_limits<T>::quiet_NaN() : result;
}

}  // namespace heddle::sim
