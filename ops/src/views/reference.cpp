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
  const Named<std::vector<double>> parts = values_of(inputs);
  Expected expected;
  for (size_t piece = 0; piece < pieces; ++piece) {
    for (const auto& [name, part] : parts) {
      const size_t length = part.size() / pieces;
      for (size_t i = 0; i < length; ++i) expected.values.emplace_back(part[piece * length + i]);
    }
  }
  return {expected};
}

Excerpt concat_excerpt(const ExcerptRequest& request) {
  const size_t axis = axis_of(request.call.attributes, request.wanted.size());
  Excerpt excerpt{{request.wanted}};
  int64_t start = 0;
  for (const auto& [name, type] : request.call.inputs) {
    std::vector<int64_t>& own = (excerpt.operands[name] = request.wanted)[axis];
    const int64_t length = type.shape[axis].size;
    std::erase_if(own, [&](int64_t index) { return index < start || index >= start + length; });
    for (int64_t& index : own) index -= start;
    start += length;
  }
  return excerpt;
}

Excerpt stack_excerpt(const ExcerptRequest& request) {
  const size_t axis = axis_of(request.call.attributes, request.wanted.size());
  Excerpt excerpt{{request.wanted}};
  excerpt.outputs[0][axis] = every_index(request.call.outputs[0].shape[axis]);
  Picks own = request.wanted;
  own.erase(own.begin() + std::ptrdiff_t(axis));
  for (const auto& input : request.call.inputs) excerpt.operands[input.first] = own;
  return excerpt;
}

/// An excerpt says which `places` it has.
std::vector<Expected> range_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  const Scalar type = call.outputs[0].element.scalar();
  const double start = inputs.at("start").values()[0];
  const double step = call.attributes.real("step");
  const std::vector<double> places =
      call.has("places") ? inputs.at("places").values() : std::vector<double>();
  Expected y;
  for (int64_t i = 0; i < call.outputs[0].count(); ++i) {
    const double place = places.empty() ? double(i) : places[i];
    if (is_float(type)) {
      y.values.push_back(rounded(start) + rounded(place) * rounded(step));
    } else if (type == i64) {
      y.values.emplace_back(rounded_to(i64, start) + place * step);
    } else {
      const Scalar wide = computed_in(type);
      y.values.emplace_back(
          from_bits(wide, to_bits(wide, start) + uint32_t(int64_t(place) * int64_t(step))));
    }
  }
  return {y};
}

Excerpt range_excerpt(const ExcerptRequest& request) {
  return {{request.wanted},
          {},
          {{"places", index_tensor(shape_of(request.wanted), request.wanted[0])}}};
}

std::vector<Expected> broadcast_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  const std::vector<double> x = inputs.at("x").values();
  Expected y;
  for (int64_t i = 0; i < call.outputs[0].count(); ++i)
    y.values.emplace_back(x[broadcast_index(call.input("x").shape, call.outputs[0].shape, i)]);
  return {y};
}

/// Where a value comes from, that lies `place` past the start of an axis of `x`. -1 is the
/// constant.
int64_t source_of_padding(const std::string& mode, int64_t place, int64_t size) {
  if (mode == "edge" || (mode == "reflect" && size == 1))
    return std::clamp<int64_t>(place, 0, size - 1);
  while (place < 0 || place >= size) {
    if (mode == "constant") return -1;
    if (mode == "wrap") place += place < 0 ? size : -size;
    if (mode == "reflect") place = place < 0 ? -place : 2 * (size - 1) - place;
  }
  return place;
}

std::vector<Expected> pad_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  const TensorType& x = call.input("x");
  const Shape before = padding_of(call.attributes, "before", x.rank());
  std::vector<int64_t> places = {0};
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t size = x.shape[axis].size;
    std::vector<int64_t> inner;
    for (const int64_t outer : places) {
      for (int64_t i = 0; i < call.outputs[0].shape[axis].size; ++i) {
        const int64_t own =
            source_of_padding(call.attributes.text("mode"), i - before[axis].size, size);
        inner.push_back(outer < 0 || own < 0 ? -1 : outer * size + own);
      }
    }
    places = std::move(inner);
  }
  const std::vector<double> values = inputs.at("x").values();
  const double filling = rounded_to(is_float(x.element.scalar()) ? f32 : x.element.scalar(),
                                    call.attributes.real("value"));
  Expected y;
  for (const int64_t place : places) y.values.emplace_back(place < 0 ? filling : values[place]);
  return {y};
}

/// The padded axes are whole.
Excerpt pad_excerpt(const ExcerptRequest& request) {
  const Shape& from = request.call.input("x").shape;
  const Shape& to = request.call.outputs[0].shape;
  Excerpt excerpt{{request.wanted}, {{"x", request.wanted}}};
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (from[axis] == to[axis]) continue;
    excerpt.outputs[0][axis] = every_index(to[axis]);
    excerpt.operands["x"][axis] = every_index(from[axis]);
  }
  return excerpt;
}

void add_references(Entries& ops) {
  ops["tensor.reshape"].reference = SampledReference{unchanged, reshape_excerpt};
  ops["tensor.transpose"].reference = SampledReference{transpose_on_host, transpose_excerpt};
  ops["tensor.slice"].reference = SampledReference{slice_on_host, slice_excerpt};
  ops["tensor.concat"].reference = SampledReference{concat_on_host, concat_excerpt};
  ops["tensor.stack"].reference = SampledReference{concat_on_host, stack_excerpt};
  ops["tensor.arange"].reference = SampledReference{range_on_host, range_excerpt};
  ops["tensor.broadcast"].reference = SampledReference{broadcast_on_host, elementwise_excerpt};
  ops["tensor.pad"].reference = SampledReference{pad_on_host, pad_excerpt};
}

}  // namespace heddle::ops::views
