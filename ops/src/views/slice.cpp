#include <algorithm>
#include <numeric>

#include "views/views.hpp"

namespace heddle::ops::views {

/// A place on an axis, counted from its start or back from its end.
struct Place {
  Dim distance;
  bool is_from_end = false;

  Dim on(const Dim& size) const { return is_from_end ? size - distance : min(size, distance); }
  Expr on(Expr size) const {
    const Expr far = Extent::of(size.builder(), distance).value;
    return is_from_end ? max(size, far) - far : min(size, far);
  }
  int64_t multiple_of(const Extent& size) const {
    return std::gcd(distance.divisor(), is_from_end ? size.multiple_of : 0);
  }
};

/// A slice with a positive step. One with a negative step is such a slice of the reversed axis.
struct Slice {
  explicit Slice(const Attributes& attributes)
      : reversed(attributes.integer("step") < 0),
        step(std::abs(std::clamp(attributes.integer("step"), -kMaxDim, kMaxDim))) {
    if (step == 0) reject("step cannot be 0");
    if (attributes.has("start")) start = place_of(attributes, "start");
    if (attributes.has("stop")) stop = place_of(attributes, "stop");
  }

  Place place_of(const Attributes& attributes, std::string_view end) const {
    const std::string& text = attributes.text(end);
    if (attributes.dims.contains(text)) {
      if (reversed) reject("{} is the name '{}', so step must be positive", end, text);
      return {attributes.dims.at(text)};
    }
    if (is_identifier(text))
      reject("{} is '{}', and must be a number or the name of a dimension", end, text);
    const int64_t given = attributes.integer(end);
    const int64_t place = std::clamp(reversed ? -1 - given : given, -kMaxDim, kMaxDim);
    return place == kMaxDim ? Place{0, true} : Place{std::abs(place), place < 0};
  }

  Dim length(const Dim& size) const {
    if (start.is_from_end && stop.is_from_end)
      return ceil_div(min(size, start.distance) - stop.distance, step);
    return ceil_div(stop.on(size) - (start.is_from_end ? start.on(size) : start.distance), step);
  }

  Extent length(const Extent& size) const {
    if (size.constant >= 0 && !start.distance.is_named() && !stop.distance.is_named())
      return Extent::of(size.value.builder(), length(size.constant));
    const bool is_from_0 = start.distance.is(0) && !start.is_from_end;
    if (is_from_0 && stop.distance.is(0) && stop.is_from_end && step == 1) return size;
    const Expr first = start.on(size.value);
    const int64_t ends = std::gcd(start.distance.divisor(), stop.distance.divisor());
    return {ceil_div(max(stop.on(size.value), first) - first, step),
            step > 1 ? 1 : std::max<int64_t>(std::gcd(size.multiple_of, ends), 1)};
  }

  bool reversed;
  int64_t step;
  Place start = {0}, stop = {0, true};
};

Source slice(const Named<Source>& inputs, const Attributes& attributes) {
  const Source& x = inputs.at("x");
  const size_t axis = axis_of(attributes, x.shape().size());
  const Slice slice(attributes);
  const Extent whole = x.shape()[axis];
  Extents shape = x.shape();
  shape[axis] = slice.length(whole);
  if (is_same(shape[axis], whole) && !slice.reversed) return x;
  const uint32_t run = axis + 1 < shape.size() ? x.longest_run()
                       : slice.step > 1 || slice.reversed
                           ? 1
                           : std::gcd(slice.start.multiple_of(whole), x.longest_run());
  // A start past the end leaves nothing to read.
  const Expr first = slice.start.is_from_end ? slice.start.on(whole.value)
                                             : Extent::of(x.builder(), slice.start.distance).value;
  const IndexMap map = [slice, axis, first, size = whole.value](Coords at) {
    at[axis] = at[axis] * slice.step + first;
    if (slice.reversed) at[axis] = size - 1 - at[axis];
    return at;
  };
  return viewed(x, shape, map, run);
}

std::optional<DimView> slice_view(const OpCall& call, DimView x) {
  const size_t axis = axis_of(call.attributes, x.shape.size());
  const Slice slice(call.attributes);
  // Where the axis turns out to be short, a stride this long would be too long for nothing.
  if (slice.reversed || (x.shape[axis].is_named() && slice.step > 1024)) return std::nullopt;
  x.offset = x.offset + slice.start.on(x.shape[axis]) * x.strides[axis];
  x.shape = call.outputs[0].shape;
  if (x.shape[axis].most() > 1) x.strides[axis] = x.strides[axis] * slice.step;
  return x;
}

std::vector<TensorType> infer_slice(const OpCall& call, Constraints&) {
  const TensorType& x = call.input("x");
  const size_t axis = axis_of(call);
  const bool keeps = keeps_format(call);
  const auto can_be_cut = [depth = x.rank() - 1 - axis](const Plane& plane) {
    return depth > 0 && block_on(plane, depth) <= 1;
  };
  require(!keeps || std::ranges::all_of(planes_of(x.element), can_be_cut), call, "x",
          fmt::format("in a format whose blocks do not span axis {}, for keep_format", axis));
  TensorType y{keeps ? x.element : x.element.scalar(), x.shape};
  y.shape[axis] = Slice(call.attributes).length(x.shape[axis]);
  return {y};
}

std::vector<Program> slice_planes(const BuildContext& context) {
  const TensorType& x = context.call.input("x");
  const size_t axis = axis_of(context.call);
  return map_planes(context, "tensor.slice",
                    [&](const Source& from, const Plane& plane, const Extents&) {
                      Attributes attributes = context.call.attributes;
                      attributes.set("axis", std::to_string(stored_axis(plane, axis, x.rank())));
                      const bool is_shared = block_on(plane, x.rank() - 1 - axis) == Plane::kWhole;
                      return is_shared ? from : slice({{"x", from}}, attributes);
                    });
}

void add_slice(Entries& ops) {
  ops.add({
      .id = "tensor.slice",
      .summary = "x[start:stop:step] along an axis, as in Python",
      .inputs = {{"x", "any tensor"}},
      .attributes = {{"axis", "negative counts from the last", "0"},
                     {.name = "start",
                      .help = "the first place, or a named size; negative counts from the end",
                      .sizes = AttributeSpec::Sizes::one},
                     {.name = "stop",
                      .help = "the place that it ends before, given in the same way",
                      .sizes = AttributeSpec::Sizes::one},
                     {"step", "negative goes backwards", "1"},
                     keep_format_attribute()},
      .infer = infer_slice,
      .value = slice,
      .build = slice_planes,
      .view = slice_view,
      .traits = {OpTraits::Kind::slice},
  });
}

}  // namespace heddle::ops::views
