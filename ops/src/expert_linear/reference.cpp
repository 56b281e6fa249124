#include "builtin.hpp"
#include "heddle/ops/references.hpp"

namespace heddle::ops::expert_linear {

std::vector<Expected> reference(const OpCall& call, const Named<HostTensor>& inputs) {
  Named<std::vector<double>> values = values_of(inputs);
  const std::span<const double> x = values["x"];
  const std::span<const double> w = values["w"];
  const int64_t slots = call.input("ids").dim(1).size;
  const int64_t cols = call.input("w").dim(1).size;
  const int64_t depth = call.input("w").dim(2).size;
  Expected expected;
  for (int64_t i = 0; i < call.outputs[0].count(); ++i) {
    const int64_t pair = i / cols;
    const auto expert = int64_t(values["ids"][pair]);
    Estimate& value = expected.values.emplace_back(0);
    if (expert < 0 || expert >= call.input("w").dim(0).size) continue;
    const int64_t row = call.input("x").rank() == 3 ? pair : pair / slots;
    const int64_t col = expert * cols + i % cols;
    value = dot_in_range(x.subspan(row * depth, depth), w.subspan(col * depth, depth),
                         call.input("x").element.scalar(), call.precision());
    if (call.has("bias")) value = value + values["bias"][col];
  }
  return {expected};
}

Excerpt excerpt(const ExcerptRequest& request) {
  const OpCall& call = request.call;
  const TensorType& w = call.input("w");
  const Picks pairs = {request.wanted[0], request.wanted[1]};
  const std::vector<int64_t>& cols = request.wanted[2];
  const auto [experts, ids] = renumbered(request, "ids", pairs, w.dim(0));
  Picks x = call.input("x").rank() == 3 ? pairs : Picks{pairs[0]};
  x.push_back(every_index(w.dim(2)));
  Excerpt excerpt{{request.wanted}, {{"x", x}, {"w", {experts, cols, x.back()}}}, {{"ids", ids}}};
  if (call.has("bias")) excerpt.operands["bias"] = {experts, cols};
  excerpt.terms = w.dim(2).size;
  return excerpt;
}

void add_references(Entries& ops) {
  ops["nn.expert_linear"].reference = SampledReference{reference, excerpt};
}

}  // namespace heddle::ops::expert_linear
