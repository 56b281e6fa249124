#include <algorithm>

#include "heddle/ops/references.hpp"
#include "views/views.hpp"

namespace heddle::ops::views {

std::vector<int64_t> sizes_of(const Shape& shape) {
  std::vector<int64_t> sizes;
  for (const Dim& dim : shape) sizes.push_back(dim.size);
  return sizes;
}

/// The values at each place of `view`, in row-major order.
std::vector<Expected> gathered(const HostTensor& x, const View& view) {
  const std::vector<double> values = x.values();
  Expected expected;
  for (int64_t i = 0; i < view.count(); ++i) expected.values.emplace_back(values[view.place_of(i)]);
  return {expected};
}

/// The axes fall into runs that hold as many values in `x` as in the result. Picks carry over a run
/// that only splits or joins, and any other is taken whole.
Excerpt reshape_excerpt(const ExcerptRequest& request) {
  const Shape& from = request.call.input("x").shape;
  const Shape& to = request.call.outputs[0].shape;
  Picks x = every_index(from);
  Picks y = every_index(to);
  for (size_t i = 0, j = 0; i < from.size() && j < to.size();) {
    if (from[i].is(1) || to[j].is(1)) {
      ++(from[i].is(1) ? i : j);
      continue;
    }
    const size_t first = i;
    const size_t own_first = j;
    for (int64_t left = from[i++].size, right = to[j++].size; left != right;)
      left < right ? left *= from[i++].size : right *= to[j++].size;
    if (i == first + 1) {
      std::copy_n(&request.wanted[own_first], j - own_first, &y[own_first]);
      x[first] = places_of({&y[own_first], y.data() + j}, {&to[own_first], to.data() + j});
    } else if (j == own_first + 1) {
      std::vector<int64_t> rest = request.wanted[own_first];
      for (size_t axis = i; axis-- > first; rest = divided(rest, from[axis].size)) {
        x[axis] = rest;
        for (int64_t& index : x[axis]) index %= from[axis].size;
        x[axis] = sorted_set(x[axis]);
      }
      y[own_first] = places_of({&x[first], x.data() + i}, {&from[first], from.data() + i});
    }
  }
  return {{y}, {{"x", x}}};
}

std::vector<Expected> transpose_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  const View x = View::contiguous(f32, sizes_of(call.input("x").shape));
  return gathered(inputs.at("x"), x.permute(order_of(call.attributes, x.shape.size())));
}

Excerpt transpose_excerpt(const ExcerptRequest& request) {
  const std::vector<size_t> order = order_of(request.call.attributes, request.wanted.size());
  Picks x(order.size());
  for (size_t axis = 0; axis < order.size(); ++axis) x[order[axis]] = request.wanted[axis];
  return {{request.wanted}, {{"x", x}}};
}

/// Where the result lies in a contiguous `x`.
View places_on_host(const OpCall& call) {
  View places = View::contiguous(f32, sizes_of(call.input("x").shape));
  const size_t axis = axis_of(call.attributes, places.shape.size());
  const int64_t size = places.shape[axis];
  const int64_t step = std::clamp(call.attributes.integer("step"), -size - 1, size + 1);
  const int64_t low = step > 0 ? 0 : -1;
  const auto end = [&](std::string_view name, bool is_low) {
    if (!call.attributes.has(name)) return is_low ? low : low + size;
    const auto named = call.attributes.dims.find(call.attributes.text(name));
    const int64_t given =
        named != call.attributes.dims.end() ? named->second.size : call.attributes.integer(name);
    return std::clamp(given < 0 ? given + size : given, low, low + size);
  };
  const int64_t start = end("start", step > 0);
  const int64_t stop = end("stop", step < 0);
  places.shape[axis] = 0;
  for (int64_t i = start; step > 0 ? i < stop : i > stop; i += step) ++places.shape[axis];
  places.offset = start * places.strides[axis];
  places.strides[axis] *= step;
  return places;
}

std::vector<Expected> slice_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  return gathered(inputs.at("x"), places_on_host(call));
}

Excerpt slice_excerpt(const ExcerptRequest& request) {
  const Shape& shape = request.call.input("x").shape;
  const size_t axis = axis_of(request.call.attributes, shape.size());
  const View places = places_on_host(request.call);
  const int64_t stride = View::contiguous(f32, sizes_of(shape)).strides[axis];
  Picks x = request.wanted;
  for (int64_t& index : x[axis]) index = (places.offset + index * places.strides[axis]) / stride;
  return {.outputs = {request.wanted},
          .operands = {{"x", x}},
          .attributes = {{"start", "0"}, {"stop", std::to_string(x[axis].size())}, {"step", "1"}}};
}

std::vector<Expected> concat_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  const Shape& shape = call.outputs[0].shape;
  const auto pieces =
      size_t(planned_count(std::span(shape).first(axis_of(call.attributes, shape.size()))));
  const std::vector parts = {inputs.at("a").values(), inputs.at("b").values()};
  Expected expected;
  for (size_t piece = 0; piece < pieces; ++piece) {
    for (const std::vector<double>& part : parts) {
      const size_t length = part.size() / pieces;
      for (size_t i = 0; i < length; ++i) expected.values.emplace_back(part[piece * length + i]);
    }
  }
  return {expected};
}

Excerpt concat_excerpt(const ExcerptRequest& request) {
  const size_t axis = axis_of(request.call.attributes, request.wanted.size());
  const int64_t seam = request.call.input("a").shape[axis].size;
  Picks a = request.wanted;
  Picks b = request.wanted;
  std::erase_if(a[axis], [&](int64_t index) { return index >= seam; });
  std::erase_if(b[axis], [&](int64_t index) { return index < seam; });
  for (int64_t& index : b[axis]) index -= seam;
  return {{request.wanted}, {{"a", a}, {"b", b}}};
}

void add_references(Entries& ops) {
  ops["tensor.reshape"].reference = SampledReference{unchanged, reshape_excerpt};
  ops["tensor.transpose"].reference = SampledReference{transpose_on_host, transpose_excerpt};
  ops["tensor.slice"].reference = SampledReference{slice_on_host, slice_excerpt};
  ops["tensor.concat"].reference = SampledReference{concat_on_host, concat_excerpt};
}

}  // namespace heddle::ops::views
