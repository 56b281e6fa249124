#include "linalg/product_reference.hpp"

#include "heddle/registry/terms.hpp"
#include "heddle/tensor/format.hpp"

namespace heddle::detail::inline ops {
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

}  // namespace heddle::detail::inline ops
