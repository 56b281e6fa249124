#include "heddle/registry/estimate.hpp"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>

#include "heddle/registry/detail/trial_rounding.hpp"
#include "heddle/registry/terms.hpp"

namespace heddle {
namespace {

using detail::TrialRounding;

double error_of(double value, double inherited, double ulps) {
  return inherited + ulps * kF32Ulp * (std::abs(value) + inherited) + FLT_MIN;
}

/// A result within `ulps` of the exact one, which a device may also flush to zero.
Estimate computed(double value, double inherited, double ulps) {
  if (!std::isfinite(value)) return value;
  return TrialRounding::apply({value, error_of(value, inherited, ulps)});
}

double least_normal(Scalar type) { return type == f16 ? 0x1p-14 : FLT_MIN; }

/// What rounding to this relative error adds to a value, if numbers below `least` have its spacing.
double change_by(double error, double least, double value) {
  if (error == 0 || !std::isfinite(value)) return 0;
  // Adding a number this large rounds the value to the spacing at its size.
  const auto binade = std::bit_cast<double>(std::bit_cast<uint64_t>(value) & 0x7ff0000000000000);
  const double large = std::max(binade, least) * error * 0x1.8p53;
  return value + large - large - value;
}

/// How far a sum of products moves if any of the factors `b` are rounded by `change`.
template <class Change>
double narrowing(std::span<const double> a, std::span<const double> b, Change change) {
  Terms changes;
  for (size_t i = 0; i < a.size(); ++i) {
    if (const double term = a[i] * change(b[i]); term != 0) changes.add(term);
  }
  return changes.weighted_bound();
}

/// How far a monotonic function can move while its argument stays within its bound.
template <class Function>
double spread(Function function, Estimate a) {
  const double middle = function(a.value);
  return std::max(std::abs(function(a.value + a.error) - middle),
                  std::abs(function(a.value - a.error) - middle));
}

/// Below `least`, `b_type` has no more digits.
Estimate sum_of_products(std::span<const double> a, std::span<const double> b, Scalar b_type,
                         double least, Precision precision) {
  Terms terms;
  for (size_t i = 0; i < a.size(); ++i) terms.add(a[i] * b[i]);
  if (!std::isfinite(terms.sum()) || terms.magnitude() == 0) return terms.sum();
  double narrowed = 0;
  const auto rounding_to = [](Scalar type, double least_digits) {
    return [=](double x) { return change_by(rounding_error(type), least_digits, x); };
  };
  if (rounding_error(b_type) != 0) narrowed = narrowing(a, b, rounding_to(b_type, least));
  if (precision == Precision::fast && b_type != f16) {
    // To bf16; to tf32, which has the digits of f16; or where there is neither, `a` to f16 itself.
    for (const auto& [type, least_of_a] :
         {std::pair<Scalar, double>{bf16, FLT_MIN}, {f16, FLT_MIN}, {f16, least_normal(f16)}}) {
      const double both =
          narrowing(a, b, rounding_to(type, FLT_MIN)) +
          narrowing(b, a, rounding_to(type, least_of_a)) * (1 + rounding_error(type));
      narrowed = std::max(narrowed, both + std::pow(rounding_error(type), 2) * terms.magnitude());
    }
  }
  // Beside the sum's own roundings, a term has that of its product by a scale.
  const double rounding = terms.rounding_bound() + kF32Ulp * terms.magnitude() + FLT_MIN;
  return TrialRounding::apply(
      {terms.sum(), narrowed + rounding * (1 + narrowed / terms.magnitude())});
}

}  // namespace

Estimate operator+(Estimate a, Estimate b) {
  const double sum = a.value + b.value;
  if (!std::isfinite(sum)) return sum;
  // Rounding to nearest never loses more than the smaller term, however large the other is.
  const double smaller = std::min(std::abs(a.value) + a.error, std::abs(b.value) + b.error);
  const double inherited = a.error + b.error;
  return TrialRounding::apply(
      {sum, std::min(error_of(sum, inherited, 1), inherited + smaller + FLT_MIN)});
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

Estimate log(Estimate a) {
  const auto clamped = [](double x) { return std::log(std::max(x, 0.0)); };
  return computed(std::log(a.value), spread(clamped, a) + 0x1p-21, 3);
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

double change_to_digits(Scalar type, double value) {
  return change_by(rounding_error(type), FLT_MIN, value);
}

double rounding_loss(Scalar type, double value) {
  return std::abs(change_by(rounding_error(type), least_normal(type), value));
}

Estimate dot(std::span<const double> a, std::span<const double> b, Scalar b_type,
             Precision precision) {
  return sum_of_products(a, b, b_type, least_normal(b_type), precision);
}

Estimate dot_in_range(std::span<const double> a, std::span<const double> b, Scalar b_type,
                      Precision precision) {
  return sum_of_products(a, b, b_type, FLT_MIN, precision);
}

}  // namespace heddle
