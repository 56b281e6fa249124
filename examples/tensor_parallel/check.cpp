#include <cmath>
#include <iostream>

#include "heddle/conformance/conformance.hpp"
#include "heddle/ops/ops.hpp"
#include "mlp.hpp"

using namespace heddle;

namespace {

/// The bound of `dot` holds for a sum in any order, and so for one that ranks share.
Expected on_host(const Mlp& mlp, const HostTensor& x) {
  const OpEntry gated = builtin_ops().find("nn.gated_linear");
  const OpCall call =
      gated.resolve({{"x", x.type()}, {"gate", mlp.gate.type()}, {"up", mlp.up.type()}},
                    {{"activation", "silu"}});
  const std::vector<Estimate> hidden =
      gated.reference(call, {{"x", x}, {"gate", mlp.gate}, {"up", mlp.up}})[0].values;
  const std::vector<double> down = mlp.down.values();
  const auto units = size_t(mlp.down.type().dim(1).size);

  Expected y;
  std::vector<double> values(units);
  for (size_t token = 0; token < hidden.size(); token += units) {
    for (size_t row = 0; row < down.size(); row += units) {
      double inherited = 0;
      for (size_t i = 0; i < units; ++i) {
        values[i] = hidden[token + i].value;
        inherited += hidden[token + i].error * std::abs(down[row + i]);
      }
      Estimate& sum = y.values.emplace_back(dot(values, std::span(down).subspan(row, units)));
      sum.error += inherited * std::exp(double(units + 1) * kF32Ulp);
    }
  }
  return y;
}

bool report(const char* claim, const std::vector<float>& actual, const Expected& expected) {
  const std::vector<double> values(actual.begin(), actual.end());
  const Comparison result =
      compare(HostTensor::from_values({f32, {std::ssize(values)}}, values), expected);
  if (result.passed()) {
    std::cout << claim << ", with a largest error of " << result.max_error << '\n';
  } else {
    std::cout << "FAILED to show that " << claim << ": " << result.first_mismatch << '\n';
  }
  return result.passed();
}

}  // namespace

bool check_answer(const Mlp& mlp, const HostTensor& x, const std::vector<float>& together,
                  const std::vector<float>& alone) {
  const Expected host = on_host(mlp, x);
  // Two answers that are each within a bound of the true one are within twice that of each other.
  Expected one_rank;
  for (size_t i = 0; i < alone.size(); ++i)
    one_rank.values.emplace_back(alone[i], 2 * host.values[i].error);
  std::cout.precision(2);
  const bool matches_one_rank = report("the sum matches one rank's answer", together, one_rank);
  return report("the sum matches the host reference", together, host) && matches_one_rank;
}
