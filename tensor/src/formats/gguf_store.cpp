// Quantises to GGUF's blocks of 32 in a kernel, to the host's bytes. Floats are compared as
// integers, so that a device that flushes subnormals still sees them.
#include <numbers>

#include "formats/builtin.hpp"
#include "formats/gguf_layout.hpp"

namespace heddle::detail::inline tensor::gguf {
namespace {

using Exprs = std::span<const Expr>;

/// `d` and `m` in their stored types, and each code's bits in a u32.
struct Quantised {
  Expr d, m;
  std::vector<Expr> codes;
};

Expr is_finite(Expr value) { return (bitcast(u32, value) << 1) < 0xff000000U; }
Expr nan_to_zero(Expr value) { return select(is_nan(value), 0.0F, value); }
Expr magnitude(Expr value) { return bitcast(f32, bitcast(u32, value) & 0x7fffffff); }
Expr inverse_of(Expr scale) {
  return select((bitcast(u32, scale) << 1) == 0, 0.0F, strict_div(1, scale)).named("inverse");
}

/// The first finite value of the largest magnitude.
Expr extreme_of(Exprs values) {
  Expr extreme;
  for (const Expr& value : values) {
    const Expr bits = select(is_finite(value), bitcast(u32, value), 0);
    extreme = extreme.empty() ? bits : select((bits << 1) > (extreme << 1), bits, extreme);
  }
  return bitcast(f32, extreme);
}

Quantised extreme_is_lowest(Exprs values, uint32_t top) {
  const double half = (top + 1) / 2.0;
  const Expr scale = strict_mul(extreme_of(values), -1 / half).named("scale");
  const Expr inverse = inverse_of(scale);
  Quantised block{cast(f16, scale)};
  for (const Expr& value : values) {
    const Expr scaled = nan_to_zero(strict_mul(value, inverse));
    block.codes.push_back(min(cast(u32, strict_add(scaled, half + 0.5)), top));
  }
  return block;
}

Quantised largest_is_127(Exprs values) {
  const Expr scale = strict_div(magnitude(extreme_of(values)), 127).named("scale");
  const Expr inverse = inverse_of(scale);
  Quantised block{cast(f16, scale)};
  for (const Expr& value : values) {
    // Twice the value is exact, and truncating it keeps the half.
    const Expr halves = cast(i32, clamp(nan_to_zero(strict_mul(value, inverse)), -127, 127) * 2);
    block.codes.push_back(bitcast(u32, (halves + select(halves < 0, -1, 1)) / 2) & 255);
  }
  return block;
}

Quantised least_to_greatest(Exprs values, uint32_t top) {
  // It turns a float's bits into an integer of the same order, and back.
  const auto ordered = [](Expr bits) { return bits ^ (bits >> 31 & INT32_MAX); };
  Expr least = values[0].builder().constant(i32, INT32_MAX);
  Expr greatest = values[0].builder().constant(i32, INT32_MIN);
  for (const Expr& value : values) {
    const Expr key = ordered(bitcast(i32, value));
    least = min(least, select(is_finite(value), key, INT32_MAX));
    greatest = max(greatest, select(is_finite(value), key, INT32_MIN));
  }
  const Expr low = bitcast(f32, select(least <= greatest, ordered(least), 0));
  const Expr high = bitcast(f32, select(least <= greatest, ordered(greatest), 0));
  const Expr scale = strict_div(strict_sub(high, low), top).named("scale");
  const Expr inverse = inverse_of(scale);
  Quantised block{cast(f16, scale), cast(f16, low)};
  for (const Expr& value : values) {
    const Expr scaled = strict_mul(strict_sub(nan_to_zero(value), low), inverse);
    block.codes.push_back(min(cast(u32, strict_add(scaled, 0.5)), top));
  }
  return block;
}

Quantised power_of_two(Exprs values, std::span<const double> table) {
  // An f32 logarithm rounds up to a whole number just below a power of two, where it is linear.
  const Expr amax = bitcast(u32, magnitude(extreme_of(values)));
  const Expr fraction = bitcast(f32, (amax & 0x7fffff) | 0x3f000000);
  const Expr logarithm = strict_add(cast(f32, amax >> 23) - 126,
                                    strict_mul(strict_sub(fraction, 1), std::numbers::log2e));
  const Expr exponent = min(cast(u32, floor(logarithm) + 125), 252).named("exponent");
  const Expr half_inverse = bitcast(f32, (254 - exponent) << 23);
  Quantised block{cast(u8, exponent)};
  for (const Expr& value : values) {
    const Expr scaled = nan_to_zero(strict_mul(value, half_inverse));
    Expr code = value.builder().constant(u32, 0);
    for (uint32_t i = 1; i < 8; ++i)
      code = select(abs(scaled) > (table[i - 1] + table[i]) / 4, i, code);
    block.codes.push_back(select(scaled < 0 && code != 0, code + 8, code));
  }
  return block;
}

Quantised quantise(const Layout& layout, Exprs values) {
  const uint32_t top = (1U << layout.codes.bits()) - 1;
  switch (layout.quantiser) {
    case Quantiser::extreme_is_lowest: return extreme_is_lowest(values, top);
    case Quantiser::largest_is_127: return largest_is_127(values);
    case Quantiser::least_to_greatest: return least_to_greatest(values, top);
    default: return power_of_two(values, layout.table);
  }
}

/// The bytes of the field that holds each code's bits from `skipped` on.
Expr field_bytes(const Field& field, const std::vector<Expr>& codes, uint32_t skipped) {
  const uint32_t per_byte = 8 / field.bits;
  std::vector<Expr> bytes;
  for (uint32_t at = 0; at < codes.size() / per_byte; ++at) {
    const uint32_t first = at / field.span * field.span * per_byte + at % field.span;
    Expr byte = codes[0].builder().constant(u32, 0);
    for (uint32_t i = 0; i < per_byte; ++i) {
      const Expr part = codes[first + i * field.span] >> skipped & ((1U << field.bits) - 1);
      byte = byte | part << (i * field.bits);
    }
    bytes.push_back(cast(u8, byte));
  }
  return pack(bytes);
}

}  // namespace

void store_block(const Layout& layout, Memory memory, Expr block, std::span<const Expr> values) {
  const Quantised parts = quantise(layout, values);
  const auto store = [&](uint32_t byte, Expr value) {
    memory.store_bytes(block + byte, value, layout.alignment());
  };
  store(layout.d, parts.d);
  if (!parts.m.empty()) store(layout.m, parts.m);
  const Numbers& codes = layout.codes;
  store(codes.low.byte, field_bytes(codes.low, parts.codes, 0));
  if (codes.high.bits != 0)
    store(codes.high.byte, field_bytes(codes.high, parts.codes, codes.low.bits));
}

}  // namespace heddle::detail::inline tensor::gguf
