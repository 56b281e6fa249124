#include <algorithm>

#include "builtin.hpp"
#include "heddle/ops/references.hpp"

namespace heddle::ops::norm {

/// 1 / sqrt(variance + eps). However wrong a variance is, it is not negative.
Estimate inverse_deviation(Estimate variance, double eps) {
  const Estimate sum = variance + rounded(eps);
  if (!std::isfinite(sum.value)) return 1 / std::sqrt(sum.value);
  const double value = 1 / std::sqrt(sum.value);
  const double most = 1 / std::sqrt(std::max(sum.value - sum.error, eps * (1 - 2 * kF32Ulp)));
  const double least = 1 / std::sqrt(sum.value + sum.error);
  return {value, std::max(most - value, value - least) + 2 * kF32Ulp * most};
}

template <bool centred>
std::vector<Expected> reference(const OpCall& call, const Named<HostTensor>& inputs) {
  Named<std::vector<double>> values = values_of(inputs);
  const std::span<const double> x = values["x"];
  const size_t length = values["weight"].size();
  Expected expected;
  for (size_t first = 0; first < x.size(); first += length) {
    const std::span<const double> given = x.subspan(first, length);
    std::vector<Estimate> row(given.begin(), given.end());
    const Estimate mean = sum_on_host(row) / rounded(double(length));
    std::vector<Estimate> squares;
    for (Estimate& value : row) {
      if (centred) value = value - mean;
      squares.push_back(value * value);
    }
    const Estimate scale = inverse_deviation(sum_on_host(squares) / rounded(double(length)),
                                             call.attributes.real("eps"));
    for (size_t i = 0; i < length; ++i) {
      const Estimate scaled = row[i] * scale * values["weight"][i];
      expected.values.push_back(call.has("bias") ? scaled + values["bias"][i] : scaled);
    }
  }
  return {expected};
}

void add_references(Entries& ops) {
  ops["nn.rms_norm"].reference = SampledReference{reference<false>, excerpt_of_rows};
  ops["nn.layer_norm"].reference = SampledReference{reference<true>, excerpt_of_rows};
}

}  // namespace heddle::ops::norm
