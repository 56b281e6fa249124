#include <cfloat>

#include "builtin.hpp"
#include "heddle/ops/references.hpp"

namespace heddle::ops::unary {

Estimate compute_on_host(std::string_view name, Estimate x) {
  if (name == "exp") return exp(x);
  if (name == "tanh") return tanh(x);
  if (name != "sqrt") return activate_on_host(name, x);
  // A device may take a subnormal number for 0.
  return {std::sqrt(x.value), std::sqrt(x.value) * (x.value < FLT_MIN ? 1 : 5 * kF32Ulp)};
}

template <class Function>
std::vector<Expected> each_on_host(const HostTensor& x, Function function) {
  Expected expected;
  for (const double value : x.values()) expected.values.push_back(function(value));
  return {expected};
}

std::vector<Expected> convert_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  const Scalar to = call.outputs[0].element.scalar();
  return each_on_host(inputs.at("x"), [to](double x) { return rounded_to(to, x); });
}

void add_references(Entries& ops) {
  for (const std::string name :
       {"exp", "sqrt", "tanh", "sigmoid", "relu", "gelu", "gelu_tanh", "silu"}) {
    const auto whole = [name](const OpCall&, const Named<HostTensor>& inputs) {
      return each_on_host(inputs.at("x"), [&](double x) { return compute_on_host(name, x); });
    };
    ops["math." + name].reference = SampledReference{whole, elementwise_excerpt};
  }
  ops["math.cast"].reference = SampledReference{convert_on_host, elementwise_excerpt};
}

}  // namespace heddle::ops::unary
