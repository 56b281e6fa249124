// Expression trees. Each function appends a node to the builder that its operands came from.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "heddle/ir/program.hpp"

namespace heddle {

class Builder;

/// A value in a program being built. A C++ number converts to a literal, which takes the type of
/// whatever it is combined with. Operations on vectors apply to each element.
class Expr {
 public:
  Expr() = default;
  Expr(Builder& builder, Id id) : builder_(&builder), id_(id) {}
  template <class Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
  Expr(Number number)
      : literal_type_(std::is_same_v<Number, bool>       ? boolean
                      : std::is_floating_point_v<Number> ? f32
                      : number < Number{}                ? i32
                                                         : u32),
        literal_(static_cast<double>(number)) {
    if constexpr (std::is_integral_v<Number> && sizeof(Number) == 8)
      excess_ = int16_t(static_cast<long double>(number) - literal_);
  }

  bool empty() const { return builder_ == nullptr && !is_literal(); }
  bool is_literal() const { return literal_type_ != Scalar::none; }
  double literal() const { return literal_; }
  Id id() const { return id_; }
  Builder& builder() const;
  /// For a literal, the type that it takes when nothing else decides.
  Type type() const;

  /// One element of a vector.
  Expr operator[](uint32_t index) const;
  /// Names the value in the text form and in generated code.
  Expr named(std::string_view name) const;

 private:
  friend class Builder;
  Builder* builder_ = nullptr;
  Id id_ = kNoId;
  Scalar literal_type_ = Scalar::none;
  int16_t excess_ = 0;  ///< What `literal_` lost of an integer past 2⁵³.
  double literal_ = 0;
};

Expr operator+(Expr a, Expr b);
Expr operator-(Expr a, Expr b);
Expr operator*(Expr a, Expr b);
Expr operator/(Expr a, Expr b);
Expr operator%(Expr a, Expr b);
Expr operator-(Expr a);
Expr operator&(Expr a, Expr b);
Expr operator|(Expr a, Expr b);
Expr operator^(Expr a, Expr b);
Expr operator~(Expr a);
Expr operator<<(Expr a, Expr count);
Expr operator>>(Expr a, Expr count);
Expr operator==(Expr a, Expr b);
Expr operator!=(Expr a, Expr b);
Expr operator<(Expr a, Expr b);
Expr operator<=(Expr a, Expr b);
Expr operator>(Expr a, Expr b);
Expr operator>=(Expr a, Expr b);
// Both sides are always evaluated.
Expr operator&&(Expr a, Expr b);
Expr operator||(Expr a, Expr b);
Expr operator!(Expr a);

Expr select(Expr condition, Expr if_true, Expr if_false);
Expr min(Expr a, Expr b);
Expr max(Expr a, Expr b);
Expr clamp(Expr value, Expr low, Expr high);
Expr abs(Expr a);
/// Unsigned division that rounds up, and cannot overflow.
Expr ceil_div(Expr a, Expr b);
/// The upper 32 bits of an unsigned product.
Expr mul_high(Expr a, Expr b);
Expr popcount(Expr a);
Expr leading_zeros(Expr a);
/// An i32 `sum` plus the products of two vectors of four i8 or u8.
Expr dot4(Expr a, Expr b, Expr sum);

Expr cast(Scalar type, Expr value);
/// The same bits as another type of the same size.
Expr bitcast(Scalar type, Expr value);

/// a · b + c, with one rounding or two.
Expr fma(Expr a, Expr b, Expr c);
Expr is_nan(Expr a);
Expr sqrt(Expr a);
Expr rsqrt(Expr a);
Expr exp(Expr a);
Expr exp2(Expr a);
Expr log(Expr a);
Expr log2(Expr a);
Expr tanh(Expr a);
Expr erf(Expr a);
Expr sin(Expr a);
Expr cos(Expr a);
Expr floor(Expr a);
Expr ceil(Expr a);
Expr trunc(Expr a);
/// To the nearest integer, ties to even.
Expr round(Expr a);

// Correctly rounded f32 arithmetic: the same bits on every device, subnormals included.
Expr strict_add(Expr a, Expr b);
Expr strict_sub(Expr a, Expr b);
Expr strict_mul(Expr a, Expr b);
Expr strict_div(Expr a, Expr b);

/// Keeps `value` in order with other values so marked. The rest move to their first use, so
/// marking the multiply-adds of an unrolled loop decides how many registers it needs.
Expr in_order(Expr value);

/// A vector of the elements; one element stays a scalar.
Expr pack(std::span<const Expr> elements);
std::vector<Expr> unpack(Expr vector);

// A subgroup here is `width` consecutive invocations: a power of two that divides the workgroup.
// Results do not depend on the device's own subgroup size. But where that is below `width`, the
// whole workgroup must reach the operation, and a program is refused unless that is certain.
Expr shuffle(Expr value, Expr lane, uint32_t width);
Expr shuffle_xor(Expr value, uint32_t mask, uint32_t width);
Expr reduce_add(Expr value, uint32_t width);
Expr reduce_min(Expr value, uint32_t width);
Expr reduce_max(Expr value, uint32_t width);

}  // namespace heddle
