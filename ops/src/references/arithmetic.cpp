#include <algorithm>
#include <numbers>

#include "heddle/ops/references.hpp"

namespace heddle {
namespace {

bool is_fp8(const Element& element) {
  const Scheme* scheme = element.format() != nullptr ? element.format()->scheme() : nullptr;
  return scheme != nullptr && scheme->is_float() && scheme->bits == 8;
}

/// The fp8 units of Ada and Hopper add 16 or more products at a time. They cut each of them, the
/// accumulator and the result to 13 bits below the largest (arXiv 2512.07004).
double truncation_on_fp8_units(std::span<const double> a, std::span<const double> b) {
  constexpr double kKept = 0x1p-13;
  constexpr size_t kFewestProducts = 16;
  // A kernel starts its accumulator afresh at each step along K, and no step is longer than this.
  constexpr size_t kLongestStep = 256;
  Terms products;
  double accumulators = 0;
  for (size_t first = 0; first < a.size(); first += kLongestStep) {
    const size_t end = std::min(first + kLongestStep, a.size());
    Terms step;
    for (size_t i = first; i < end; ++i) step.add(a[i] * b[i]);
    const double unit = kKept * step.largest_run();
    for (size_t i = first; i < end; ++i) {
      products.add(std::clamp(a[i] * b[i], -unit, unit));
      if (i % kFewestProducts == 0) accumulators += 2 * unit;
    }
  }
  return products.weighted_bound() + accumulators;
}

}  // namespace

Estimate activate_on_host(std::string_view activation, Estimate x) {
  if (activation == "relu") return {x.value < 0 ? 0 : x.value, x.error};
  if (activation == "sigmoid") return x.value < 0 ? exp(x) / (1 + exp(x)) : 1 / (1 + exp(0 - x));
  if (activation != "gelu" && activation != "gelu_tanh" && activation != "silu") return x;
  if (std::isinf(x.value)) return x.value < 0 ? 0 : x.value;
  if (activation == "gelu") return 0.5 * x * (1 + erf(x * rounded(1 / std::numbers::sqrt2)));
  if (activation == "gelu_tanh")
    return 0.5 * x *
           (1 + tanh(rounded(std::numbers::sqrt2 * std::numbers::inv_sqrtpi) *
                     (x + rounded(0.044715) * x * x * x)));
  return x.value < 0 ? x * exp(x) / (1 + exp(x)) : x / (1 + exp(0 - x));
}

double term_error(const Element& element, std::span<const double> values) {
  if (element.format() == nullptr) return 0;
  double largest = 0;
  for (const double value : values)
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  return largest * kF32Ulp;
}

Estimate sum_on_host(std::span<const Estimate> terms) {
  Terms values;
  double inherited = 0;
  for (const Estimate& term : terms) {
    values.add(term.value);
    inherited += term.error;
  }
  return {values.sum(),
          inherited * std::exp(double(terms.size()) * kF32Ulp) + values.rounding_bound()};
}

HostProduct::HostProduct(const OpCall& call, std::string_view a, std::string_view b)
    : activations_(call.input(a).element.scalar()),
      precision_(call.precision()),
      on_fp8_units_(precision_ == Precision::fast && is_fp8(call.input(a).element) &&
                    is_fp8(call.input(b).element)) {}

Estimate HostProduct::operator()(std::span<const double> a, std::span<const double> b) const {
  Estimate sum = dot_in_range(a, b, activations_, precision_);
  if (on_fp8_units_ && std::isfinite(sum.value)) sum.error += truncation_on_fp8_units(a, b);
  return sum;
}

}  // namespace heddle
