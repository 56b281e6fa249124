#include "builtin.hpp"
#include "heddle/ops/references.hpp"

namespace heddle::ops::softmax {

std::vector<Expected> reference(const OpCall& call, const Named<HostTensor>& inputs) {
  const std::vector<double> x = inputs.at("x").values();
  const Shape& shape = call.input("x").shape;
  const size_t axis = axis_of(call);
  const auto length = size_t(shape[axis].size);
  const auto stride = size_t(planned_count(std::span(shape).subspan(axis + 1)));
  const double error = term_error(call.input("x").element, x);
  Expected expected{std::vector<Estimate>(x.size())};
  for (size_t row = 0; row * length < x.size(); ++row) {
    const size_t first = row / stride * stride * length + row % stride;
    std::vector<Estimate> logits;
    for (size_t i = 0; i < length; ++i) logits.emplace_back(x[first + i * stride], error);
    const HostSoftmax weights = softmax_on_host(logits);
    for (size_t i = 0; i < length; ++i) expected.values[first + i * stride] = weights.share(i);
  }
  return {expected};
}

void add_references(Entries& ops) {
  ops["nn.softmax"].reference = SampledReference{reference, excerpt_of_rows};
}

}  // namespace heddle::ops::softmax
