#include <algorithm>
#include <cfloat>

#include "heddle/ops/references.hpp"

namespace heddle {
namespace {

/// For each term, the sum of the others. Subtracting it from the total could cancel.
std::vector<double> sums_of_others(const std::vector<double>& terms) {
  std::vector<double> sums(terms.size());
  double before = 0;
  double after = 0;
  for (size_t i = 0, j = terms.size(); j-- > 0; ++i) {
    sums[i] += before;
    sums[j] += after;
    before += terms[i];
    after += terms[j];
  }
  return sums;
}

}  // namespace

Estimate HostSoftmax::share(size_t i) const {
  const auto [value, error] = shares[i];
  return {value, error + std::expm1(rescaling + normalising) * (value + error)};
}

HostSoftmax softmax_on_host(std::span<const Estimate> logits) {
  double largest = -HUGE_VAL;
  double seen = 0;
  double rises = 0;
  for (const Estimate& logit : logits) {
    rises += logit.value > largest ? 1 : 0;
    largest = std::isnan(logit.value) ? HUGE_VAL : std::max(largest, logit.value);
    seen += logit.value == -HUGE_VAL ? 0 : 1;
  }
  std::vector<Estimate> shares(logits.size(), largest == HUGE_VAL ? NAN : 0);
  if (seen == 0 || largest == HUGE_VAL) return {shares};

  // A weight is a product of exponentials whose arguments add up to its distance from the largest
  // logit. Each unit of that distance costs 3 ulp, by subtraction and by exp, and exp itself 4.
  std::vector<double> least(logits.size());
  std::vector<double> most(logits.size());
  Terms total;
  for (size_t i = 0; i < logits.size(); ++i) {
    const double distance = largest - logits[i].value;
    if (std::isinf(distance)) continue;
    const double slack = logits[i].error + (3 * distance + 4) * kF32Ulp;
    least[i] = std::exp(-slack - distance);
    most[i] = std::exp(std::min(slack - distance, 600.0)) + FLT_MIN;
    total.add(std::exp(-distance));
  }

  // A share is greatest when its own weight is and the others are least.
  const std::vector<double> least_others = sums_of_others(least);
  const std::vector<double> most_others = sums_of_others(most);
  for (size_t i = 0; i < logits.size(); ++i) {
    if (most[i] == 0) continue;
    const double share = std::exp(logits[i].value - largest) / total.sum();
    const double high = most[i] / (most[i] + least_others[i]);
    const double low = least[i] == 0 ? 0 : least[i] / (least[i] + most_others[i]);
    shares[i] = {share, std::max(high - share, share - low) + FLT_MIN};
  }
  // Each rise of the running maximum rescales the weights so far and their sum, for 3 ulp of exp
  // and 1 of the product. Another order has other rises, whose errors are independent.
  const double rescales = std::min(seen, rises + kDeviations * std::sqrt(seen) / 2);
  // Then come the roundings of the sum, of its inverse and of the product.
  return {shares, 2 * 4 * rescales * kF32Ulp, total.rounding_bound() / total.sum() + 3.5 * kF32Ulp};
}

}  // namespace heddle
