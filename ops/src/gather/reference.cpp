#include "builtin.hpp"
#include "references/total.hpp"

namespace heddle::ops::gather {

/// -1 if it is out of range.
int64_t place_on_host(double index, int64_t size) {
  if (index < 0) index += double(size);
  return index >= 0 && index < double(size) ? int64_t(index) : -1;
}

std::vector<Expected> take_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  const Shape& shape = call.input("x").shape;
  const size_t axis = axis_of(call);
  const int64_t inner = planned_count(std::span(shape).subspan(axis + 1));
  Named<std::vector<double>> values = values_of(inputs);
  Expected y;
  for (int64_t outer = 0; outer < planned_count(std::span(shape).first(axis)); ++outer) {
    for (const double index : values["indices"]) {
      const int64_t place = place_on_host(index, shape[axis].size);
      for (int64_t i = 0; i < inner; ++i)
        y.values.emplace_back(
            place < 0 ? 0 : values["x"][(outer * shape[axis].size + place) * inner + i]);
    }
  }
  return {y};
}

/// Only the rows of `x` that the picked indices name are decoded.
Excerpt take_excerpt(const ExcerptRequest& request) {
  const OpCall& call = request.call;
  const auto axis = std::ptrdiff_t(axis_of(call));
  const auto first = request.wanted.begin() + axis;
  const Picks own(first, first + std::ssize(call.input("indices").shape));
  const Dim& size = call.input("x").shape[axis];
  const auto counted = [&](std::string_view operand) {
    std::vector<double> indices = request.read(operand);
    for (double& index : indices) index = double(place_on_host(index, size.size));
    return indices;
  };
  const auto [rows, indices] = renumbered({call, 0, request.wanted, counted}, "indices", own, size);
  std::vector<double> places = indices.values();
  std::ranges::replace(places, -1, double(rows.size()));
  Picks x(request.wanted.begin(), first);
  x.push_back(rows);
  x.insert(x.end(), first + std::ssize(own), request.wanted.end());
  return {
      {request.wanted}, {{"x", x}}, {{"indices", HostTensor::from_values(indices.type(), places)}}};
}

/// The value of an operand at a place of a shape that it broadcasts to.
auto broadcast_reader(const HostTensor& operand, const Shape& shape) {
  return [from = operand.type().shape, shape, values = operand.values()](int64_t place) {
    return values[broadcast_index(from, shape, place)];
  };
}

std::vector<Expected> take_along_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  const size_t axis = axis_of(call);
  Shape wide = call.outputs[0].shape;
  const auto index = broadcast_reader(inputs.at("indices"), wide);
  const auto to = rows_along(wide, axis);
  wide[axis] = call.input("x").shape[axis];
  const auto x = broadcast_reader(inputs.at("x"), wide);
  const auto from = rows_along(wide, axis);
  std::vector<Estimate> y(call.outputs[0].count());
  for (size_t row = 0; row < to.size(); ++row) {
    for (const int64_t place : to[row]) {
      if (const int64_t found = place_on_host(index(place), wide[axis].size); found >= 0)
        y[place] = x(from[row][found]);
    }
  }
  return {{y}};
}

/// For each place of `x`, its updates in their order, as that type.
std::vector<std::vector<double>> updates_by_place(const OpCall& call,
                                                  const Named<HostTensor>& inputs, Scalar type) {
  const size_t axis = axis_of(call);
  const TensorType& x = call.input("x");
  Shape wide = x.shape;
  wide[axis] = call.input("indices").shape[axis];
  const auto index = broadcast_reader(inputs.at("indices"), wide);
  const auto update = broadcast_reader(inputs.at("updates"), wide);
  const auto from = rows_along(wide, axis);
  const auto to = rows_along(x.shape, axis);
  std::vector<std::vector<double>> all(x.count());
  for (size_t row = 0; row < to.size(); ++row) {
    for (const int64_t place : from[row]) {
      if (const int64_t found = place_on_host(index(place), x.shape[axis].size); found >= 0)
        all[to[row][found]].push_back(rounded_to(type, update(place)));
    }
  }
  return all;
}

std::vector<Expected> put_along_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  const Scalar x = call.input("x").element.scalar();
  const auto updates = updates_by_place(call, inputs, is_float(x) ? f32 : x);
  std::vector<Expected> y = unchanged(call, inputs);
  for (size_t place = 0; place < updates.size(); ++place) {
    if (!updates[place].empty()) y[0].values[place] = updates[place].back();
  }
  return y;
}

std::vector<Expected> accumulate_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  const Scalar type = computed_in_or_i64(call.input("x").element.scalar());
  const auto updates = updates_by_place(call, inputs, type);
  const std::vector<double> x = inputs.at("x").values();
  Expected y;
  for (size_t place = 0; place < x.size(); ++place) {
    HostTotal all(call.attributes.text("reduction"), type);
    all.add(x[place]);
    for (const double update : updates[place]) all.add(update);
    y.values.push_back(all.total());
  }
  return {y};
}

/// Whole rows along the axis.
Excerpt along_excerpt(const ExcerptRequest& request) {
  const OpCall& call = request.call;
  const size_t axis = axis_of(call);
  Excerpt excerpt = elementwise_excerpt(request);
  excerpt.outputs[0][axis] = every_index(call.outputs[0].shape[axis]);
  for (auto& [name, picks] : excerpt.operands) {
    const size_t lacking = request.wanted.size() - picks.size();
    if (axis >= lacking)
      picks[axis - lacking] = every_index(call.input(name).shape[axis - lacking]);
  }
  return excerpt;
}

void add_references(Entries& ops) {
  ops["tensor.gather"].reference = SampledReference{take_on_host, take_excerpt};
  ops["tensor.gather_elements"].reference = SampledReference{take_along_on_host, along_excerpt};
  ops["tensor.scatter_elements"].reference = SampledReference{put_along_on_host, along_excerpt};
  ops["tensor.scatter_reduce"].reference = SampledReference{accumulate_on_host, along_excerpt};
}

}  // namespace heddle::ops::gather
