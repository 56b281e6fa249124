#include "loops/monoid.hpp"

#include "loops/float_bits.hpp"
#include "loops/functions.hpp"

namespace heddle::ops {
namespace {

/// An f32 from 1 to 2 in size, or 0, infinity or NaN, times 2 to the power of an i32. Products of
/// these never overflow on the way, so any order gives the same. Both are kept in one i64.
struct Scaled {
  static constexpr uint32_t kOne = 0x3f800000;

  static Scaled unpacked(Expr total) { return {cast(u32, total), cast(i32, total >> 32)}; }
  Expr packed() const { return cast(i64, exponent) << 32 | cast(i64, bits); }

  Expr is_normal() const { return (bits & kExponentBits) != 0 && is_finite(bits); }

  Scaled normalised() const {
    constexpr int kFar = 1 << 29;
    const Expr own = bitcast(i32, bits & kExponentBits) >> 23;
    return {select(is_normal(), (bits & ~kExponentBits) | kOne, bits),
            clamp(exponent + own - 127, -kFar, kFar)};
  }

  static Expr total_of(Expr value) {
    const Expr bits = bitcast(u32, value);
    const Expr is_subnormal = (bits & kExponentBits) == 0;
    const Expr raised = bitcast(u32, cast(f32, bits & kFractionBits)) | (bits & kSignBit);
    const Expr exponent = cast(i32, is_subnormal) * -149;
    return Scaled{select(is_subnormal, raised, bits), exponent}.normalised().packed();
  }

  static Expr product(Expr left, Expr right) {
    const Scaled a = unpacked(left), b = unpacked(right);
    const Expr both = bitcast(f32, a.bits) * bitcast(f32, b.bits);
    return Scaled{bitcast(u32, both), a.exponent + b.exponent}.normalised().packed();
  }

  static Expr value_of(Expr total) {
    const Scaled a = unpacked(total);
    const Expr field = a.exponent + 127;
    const Expr fraction = a.bits & kFractionBits;
    const Expr subnormal = (fraction | (kFractionBits + 1)) >> clamp(1 - field, 0, 31);
    const Expr normal = select(field < 255, bitcast(u32, field) << 23 | fraction, kExponentBits);
    const Expr scaled = select(field > 0, normal, subnormal) | (a.bits & kSignBit);
    return bitcast(f32, select(a.is_normal(), scaled, a.bits));
  }

  Expr bits, exponent;
};

/// The least and the greatest.
std::pair<Expr, Expr> limits_of(Scalar type) {
  if (type == i64) return {INT64_MIN, INT64_MAX};
  return {rounded_to(type, -kInfinity), rounded_to(type, kInfinity)};
}

}  // namespace

Monoid Monoid::of(std::string_view name, Scalar type) {
  if (name == "add") return {type, type, 0, std::plus<Expr>()};
  if (name == "min") return {type, type, limits_of(type).second, lesser};
  if (name == "max") return {type, type, limits_of(type).first, greater};
  if (type != f32) return {type, type, 1, std::multiplies<Expr>()};
  return {f32, i64, Scaled::kOne, Scaled::product, Scaled::total_of, Scaled::value_of};
}

LaneSums Monoid::across(Expr total, const RowLanes& row) const {
  return {total, row.lane, row.lanes, combine, identity};
}

Expr Monoid::fold(const RowPasses& row, const std::function<Expr(Expr)>& total) const {
  Builder& builder = row.lane.builder();
  const Var own = builder.var(start(builder), "total");
  row.each_vector([&](Expr, const std::vector<Expr>& values) {
    Expr part = total(values[0]);
    for (size_t i = 1; i < values.size(); ++i) part = combine(part, total(values[i]));
    own.set(combine(own.get(), part));
  });
  return across(own.get(), row).all;
}

}  // namespace heddle::ops
