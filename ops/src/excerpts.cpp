#include "excerpts.hpp"

#include <algorithm>

#include "builtin.hpp"

namespace heddle::detail::inline ops {

Excerpt excerpt_of_rows(const ExcerptRequest& request) {
  const OpCall& call = request.call;
  const Shape& x = call.input("x").shape;
  const size_t axis =
      call.attributes.has("axis") ? axis_of(call.attributes, x.size()) : x.size() - 1;
  Picks picks = request.wanted;
  picks[axis] = every_index(call.outputs[0].shape[axis]);
  Excerpt excerpt{std::vector(call.outputs.size(), picks)};
  picks[axis] = every_index(x[axis]);
  excerpt.operands["x"] = picks;
  excerpt.terms = x[axis].size / call.outputs[0].shape[axis].size;
  return excerpt;
}

Excerpt excerpt_of_layers(const ExcerptRequest& request, std::span<const Layer> layers) {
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

std::vector<int64_t> indices_of_runs(std::span<const int64_t> runs, int64_t length) {
  std::vector<int64_t> indices;
  for (const int64_t run : runs) {
    for (int64_t i = 0; i < length; ++i) indices.push_back(run * length + i);
  }
  return indices;
}

std::vector<int64_t> divided(std::vector<int64_t> indices, int64_t divisor) {
  for (int64_t& index : indices) index /= divisor;
  return indices;
}

HostTensor index_tensor(Shape shape, std::span<const int64_t> indices) {
  return HostTensor::from_values({i32, std::move(shape)},
                                 std::vector<double>(indices.begin(), indices.end()));
}

std::pair<std::vector<int64_t>, HostTensor> renumbered(const ExcerptRequest& request,
                                                       std::string_view operand, const Picks& picks,
                                                       const Dim& rows) {
  const std::vector<double> all = request.read(operand);
  std::vector<int64_t> indices = places_of(picks, request.call.input(operand).shape);
  for (int64_t& index : indices) index = int64_t(all[index]);
  std::vector<int64_t> named = sorted_set(indices);
  std::erase_if(named, [&](int64_t row) { return row < 0 || row >= rows.size; });
  for (int64_t& index : indices) index = place_in(named, index);
  return {named, index_tensor(shape_of(picks), indices)};
}

}  // namespace heddle::detail::inline ops
