#include <algorithm>

#include "heddle/ops/references.hpp"
#include "linear/layers.hpp"

namespace heddle::ops::linear {

Expected layer_on_host(const OpCall& call, const Named<std::vector<double>>& values,
                       const Layer& layer, std::string_view activation) {
  const std::span<const double> x = values.at("x");
  const std::span<const double> w = values.at(layer.weight);
  const int64_t depth = call.input("x").dim(-1).size;
  const int64_t cols = call.input(layer.weight).dim(0).size;
  TensorType y{f32, call.input("x").shape};
  y.shape.back() = cols;
  const HostProduct product(call, "x", layer.weight);
  Expected expected;
  for (int64_t i = 0; i < y.count(); ++i) {
    Estimate value =
        product(x.subspan(i / cols * depth, depth), w.subspan(i % cols * depth, depth));
    if (call.has(layer.bias)) value = value + values.at(layer.bias)[i % cols];
    value = activate_on_host(activation, value);
    if (call.has("residual"))
      value =
          value + values.at("residual")[broadcast_index(call.input("residual").shape, y.shape, i)];
    expected.values.push_back(value);
  }
  return expected;
}

std::vector<Expected> reference(const OpCall& call, const Named<HostTensor>& inputs) {
  const Named<std::vector<double>> values = values_of(inputs);
  std::vector<Expected> all;
  for (const Layer& layer : Layers(kSiblings).first(call.outputs.size()))
    all.push_back(layer_on_host(call, values, layer, call.attributes.text("activation")));
  return all;
}

std::vector<Expected> gated_reference(const OpCall& call, const Named<HostTensor>& inputs) {
  const Named<std::vector<double>> values = values_of(inputs);
  Expected y = layer_on_host(call, values, kGated[0], call.attributes.text("activation"));
  const Expected up = layer_on_host(call, values, kGated[1], "none");
  for (size_t i = 0; i < y.values.size(); ++i) y.values[i] = y.values[i] * up.values[i];
  return {y};
}

Excerpt excerpt(Layers layers, const ExcerptRequest& request) {
  const OpCall& call = request.call;
  const Dim& depth = call.input("x").dim(-1);
  Excerpt excerpt{std::vector(call.outputs.size(), request.wanted)};
  (excerpt.operands["x"] = request.wanted).back() = every_index(depth);
  for (size_t i = 0; i < layers.size(); ++i) {
    // Layers have an output each, or all share one.
    const size_t output = std::min(i, call.outputs.size() - 1);
    std::vector<int64_t>& cols = excerpt.outputs[output].back();
    if (output != request.output) cols.clear();
    excerpt.operands[layers[i].weight] = {cols, every_index(depth)};
    if (call.has(layers[i].bias)) excerpt.operands[layers[i].bias] = {cols};
  }
  if (call.has("residual"))
    excerpt.operands["residual"] = broadcast_picks(call.input("residual").shape, request.wanted);
  excerpt.terms = depth.size * std::ssize(layers) / std::ssize(call.outputs);
  return excerpt;
}

void add_references(Entries& ops) {
  ops["nn.linear"].reference = SampledReference{reference, std::bind_front(excerpt, kSingle)};
  ops["nn.linear_pair"].reference = SampledReference{reference, std::bind_front(excerpt, kPair)};
  ops["nn.linear_triple"].reference =
      SampledReference{reference, std::bind_front(excerpt, kSiblings)};
  ops["nn.gated_linear"].reference =
      SampledReference{gated_reference, std::bind_front(excerpt, kGated)};
}

}  // namespace heddle::ops::linear
