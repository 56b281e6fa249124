#include "heddle/ops/operands.hpp"
#include "heddle/ops/references.hpp"

namespace heddle {

Named<std::vector<double>> values_of(const Named<HostTensor>& inputs) {
  Named<std::vector<double>> all;
  for (const auto& [name, tensor] : inputs) all[name] = tensor.values();
  return all;
}

int64_t broadcast_index(const Shape& from, const Shape& to, int64_t index) {
  int64_t found = 0;
  int64_t stride = 1;
  for (auto source = from.rbegin(), target = to.rbegin(); source != from.rend();
       ++source, ++target) {
    if (source->size != 1) found += index % target->size * stride;
    stride *= source->size;
    index /= target->size;
  }
  return found;
}

std::vector<std::vector<int64_t>> rows_along(const Shape& shape, size_t axis) {
  const int64_t length = shape[axis].size;
  const int64_t stride = planned_count(std::span(shape).subspan(axis + 1));
  std::vector<std::vector<int64_t>> rows(planned_count(std::span(shape).first(axis)) * stride);
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    for (int64_t i = 0; i < length; ++i)
      rows[row].push_back((row / stride * length + i) * stride + row % stride);
  }
  return rows;
}

std::vector<Expected> unchanged(const OpCall&, const Named<HostTensor>& inputs) {
  const std::vector<double> values = inputs.at("x").values();
  return {{{values.begin(), values.end()}}};
}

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

}  // namespace heddle
