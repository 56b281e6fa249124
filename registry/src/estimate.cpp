#include "heddle/registry/estimate.hpp"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>

namespace heddle {
namespace {

/// A result within `ulps` of the exact one, which a device may also flush to zero.
Estimate computed(double value, double inherited, double ulps) {
  if (!std::isfinite(value)) return value;
  return {value, inherited + ulps * kF32Ulp * (std::abs(value) + inherited) + FLT_MIN};
}

/// How far a monotonic function can move while its argument stays within its bound.
template <class Function>
double spread(Function function, Estimate a) {
  const double middle = function(a.value);
  return std::max(std::abs(function(a.value + a.error) - middle),
                  std::abs(function(a.value - a.error) - middle));
}

}  // namespace

Estimate operator+(Estimate a, Estimate b) {
  Estimate sum = computed(a.value + b.value, a.error + b.error, 1);
  // Rounding to nearest never loses more than the smaller term, however large the other is.
  const double smaller = std::min(std::abs(a.value) + a.error, std::abs(b.value) + b.error);
  sum.error = std::min(sum.error, a.error + b.error + smaller + FLT_MIN);
  return sum;
}

Estimate operator-(Estimate a, Estimate b) { return a + Estimate(-b.value, b.error); }

Estimate operator*(Estimate a, Estimate b) {
  return computed(a.value * b.value,
                  std::abs(a.value) * b.error + std::abs(b.value) * a.error + a.error * b.error, 1);
}

Estimate operator/(Estimate a, Estimate b) {
  const double quotient = a.value / b.value;
  return computed(
      quotient,
      (a.error + std::abs(quotient) * b.error) / std::max(std::abs(b.value) - b.error, 0.0), 2.5);
}

Estimate exp(Estimate a) {
  if (std::isinf(a.value)) return std::exp(a.value);
  return computed(std::exp(a.value), spread([](double x) { return std::exp(x); }, a),
                  3 + 2 * std::abs(a.value));
}

Estimate tanh(Estimate a) {
  return computed(std::tanh(a.value), spread([](double x) { return std::tanh(x); }, a), 12);
}
Estimate erf(Estimate a) {
  return computed(std::erf(a.value), spread([](double x) { return std::erf(x); }, a), 16);
}
Estimate rounded(double value) {
  return double(float(value)) == value ? Estimate(value) : computed(value, 0, 1);
}

double rounding_error(Scalar type) { return type == f16 ? 0x1p-11 : type == bf16 ? 0x1p-8 : 0; }

double rounding_loss(Scalar type, double value) {
  if (rounding_error(type) == 0 || !std::isfinite(value)) return 0;
  // Adding a number this large rounds the value to the type's spacing at its size.
  const auto binade = std::bit_cast<double>(std::bit_cast<uint64_t>(value) & 0x7ff0000000000000);
  const double large =
      std::max(binade, type == f16 ? 0x1p-14 : 0x1p-126) * rounding_error(type) * 0x1.8p53;
  return std::abs(value + large - large - value);
}

Estimate dot(std::span<const double> a, std::span<const double> b, Scalar b_type,
             Precision precision) {
  double sum = 0;
  double magnitude = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    sum += a[i] * b[i];
    magnitude += std::abs(a[i] * b[i]);
  }
  if (!std::isfinite(sum) || magnitude == 0) return sum;
  // tf32 has the digits of f16.
  const bool as_tf32 = precision == Precision::fast && b_type == f32;
  double narrowing = as_tf32 ? magnitude * std::expm1(2 * rounding_error(f16)) : 0;
  for (size_t i = 0; rounding_error(b_type) != 0 && i < a.size(); ++i)
    narrowing += std::abs(a[i]) * rounding_loss(b_type, b[i]);
  // A term passes through at most n - 1 additions, its product, and the product by a scale.
  const auto roundings = double(a.size() + 1);
  return {sum, narrowing + std::expm1(roundings * kF32Ulp) * (magnitude + narrowing) +
                   roundings * FLT_MIN};
}

}  // namespace heddle
