#include "nn/softmax_reference.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace heddle::detail {

std::vector<Estimate> softmax_on_host(std::span<const Estimate> logits) {
  double largest = -HUGE_VAL;
  double seen = 0;
  for (const Estimate& logit : logits) {
    largest = std::isnan(logit.value) ? HUGE_VAL : std::max(largest, logit.value);
    seen += logit.value == -HUGE_VAL ? 0 : 1;
  }
  if (seen == 0) return std::vector<Estimate>(logits.size());
  if (largest == HUGE_VAL) return std::vector<Estimate>(logits.size(), NAN);

  // A weight is a product of exponentials whose arguments add up to its distance from the largest
  // logit. Each unit of that distance costs 3 ulp, by subtraction and by exp. Each logit that
  // follows may rescale it, for 3 ulp of exp and 1 of the product.
  std::vector<Estimate> weights;
  Estimate total;
  for (const Estimate& logit : logits) {
    const double distance = largest - logit.value;
    const double slack = logit.error + (3 * distance + 4 * (seen + 1)) * kF32Ulp;
    const double weight = std::exp(-distance);
    weights.emplace_back(weight,
                         std::isinf(distance) ? 0 : std::exp(slack - distance) - weight + FLT_MIN);
    total = {total.value + weight, total.error + weights.back().error};
  }
  total.error += std::expm1(seen * kF32Ulp) * (total.value + total.error);
  const Estimate inverse = 1 / total;
  for (Estimate& weight : weights) weight = weight.error == 0 ? weight : weight * inverse;
  return weights;
}

}  // namespace heddle::detail
