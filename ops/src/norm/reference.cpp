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

/// Before the weights, for each row of `length`.
std::vector<Estimate> normalised(std::span<const double> x, size_t length, bool centred,
                                 double eps) {
  std::vector<Estimate> all;
  for (size_t first = 0; first < x.size(); first += length) {
    const std::span<const double> given = x.subspan(first, length);
    std::vector<Estimate> row(given.begin(), given.end());
    const Estimate mean = sum_on_host(row) / rounded(double(length));
    std::vector<Estimate> squares;
    for (Estimate& value : row) {
      if (centred) value = value - mean;
      squares.push_back(value * value);
    }
    const Estimate scale = inverse_deviation(sum_on_host(squares) / rounded(double(length)), eps);
    for (const Estimate& value : row) all.push_back(value * scale);
  }
  return all;
}

/// Each weight and bias serves `run` values in turn.
std::vector<Expected> with_weights(std::vector<Estimate> y, const Named<HostTensor>& inputs,
                                   size_t run) {
  for (const std::string name : {"weight", "bias"}) {
    if (!inputs.contains(name)) continue;
    const std::vector<double> values = inputs.at(name).values();
    for (size_t i = 0; i < y.size(); ++i) {
      const double own = values[i / run % values.size()];
      y[i] = name == "weight" ? y[i] * own : y[i] + own;
    }
  }
  return {{std::move(y)}};
}

template <bool centred>
std::vector<Expected> reference(const OpCall& call, const Named<HostTensor>& inputs) {
  return with_weights(normalised(inputs.at("x").values(), call.input("x").dim(-1).size, centred,
                                 call.attributes.real("eps")),
                      inputs, 1);
}

std::vector<Expected> groups_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  const std::span<const Dim> shape = call.input("x").shape;
  const int64_t length = planned_count(shape.subspan(1)) / call.attributes.integer("groups");
  return with_weights(
      normalised(inputs.at("x").values(), length, true, call.attributes.real("eps")), inputs,
      planned_count(shape.subspan(2)));
}

Excerpt groups_excerpt(const ExcerptRequest& request) {
  const Shape& shape = request.call.input("x").shape;
  const int64_t channels = shape[1].size / request.call.attributes.integer("groups");
  const std::vector<int64_t> groups = sorted_set(divided(request.wanted[1], channels));
  Picks picks = every_index(shape);
  picks[0] = request.wanted[0];
  picks[1] = indices_of_runs(groups, channels);
  Excerpt excerpt{.outputs = {picks}, .attributes = {{"groups", std::to_string(groups.size())}}};
  for (const auto& input : request.call.inputs)
    excerpt.operands[input.first] = input.first == "x" ? picks : Picks{picks[1]};
  return excerpt;
}

void add_references(Entries& ops) {
  ops["nn.rms_norm"].reference = SampledReference{reference<false>, excerpt_of_rows};
  ops["nn.layer_norm"].reference = SampledReference{reference<true>, excerpt_of_rows};
  ops["nn.group_norm"].reference = SampledReference{groups_on_host, groups_excerpt};
}

}  // namespace heddle::ops::norm
