#include <algorithm>
#include <numeric>

#include "heddle/registry/excerpt.hpp"
#include "tensor/derived_dims.hpp"
#include "tensor/views.hpp"

namespace heddle::detail::inline ops {
namespace of_slice {

/// A slice with a positive step. One with a negative step is such a slice of the reversed axis.
struct Slice {
  explicit Slice(const Attributes& attributes)
      : reversed(attributes.integer("step") < 0),
        step(std::abs(std::clamp(attributes.integer("step"), -kMaxDim, kMaxDim))) {
    if (step == 0) reject("step cannot be 0");
    const auto end = [&](std::string_view name, int64_t otherwise) {
      if (!attributes.has(name)) return otherwise;
      const int64_t given = attributes.integer(name);
      return std::clamp(reversed ? -1 - given : given, -kMaxDim, kMaxDim);
    };
    start = end("start", 0);
    stop = end("stop", kMaxDim);
  }

  static int64_t place(int64_t end, int64_t size) {
    return std::clamp<int64_t>(end < 0 ? size + end : end, 0, size);
  }
  static Expr place(int64_t end, Expr size) {
    return end < 0 ? max(size, -end) - -end : min(size, end);
  }

  int64_t count(int64_t span) const { return span <= 0 ? 0 : (span - 1) / step + 1; }
  int64_t length(int64_t size) const { return count(place(stop, size) - place(start, size)); }
  bool is_whole() const { return start == 0 && stop == kMaxDim && step == 1; }
  /// A divisor of the length, given one of the size.
  int64_t multiple_of(int64_t of_size) const {
    return step > 1 ? 1 : std::gcd(std::gcd(of_size, start), stop == kMaxDim ? 0 : stop);
  }

  bool reversed;
  int64_t start = 0, stop = 0, step;
};

Dim sliced(const Dim& dim, const Slice& slice) {
  if (!dim.is_named()) return slice.length(dim.size);
  if (slice.is_whole()) return dim;
  // The length grows with the size, but where a start from the end passes a stop from the front.
  const int64_t most = slice.start < 0 && slice.stop >= 0
                           ? slice.count(std::min({dim.bound, -slice.start, slice.stop}))
                           : slice.length(dim.bound);
  const bool unbounded =
      dim.bound == kMaxDim && slice.start >= 0 && (slice.stop < 0 || slice.stop == kMaxDim);
  return derived_dim(fmt::format("{}[{}:{}{}]", as_one_term(dim), slice.start,
                                 slice.stop == kMaxDim ? "" : std::to_string(slice.stop),
                                 slice.step == 1 ? "" : fmt::format(":{}", slice.step)),
                     double(unbounded ? kMaxDim : most), slice.multiple_of(dim.multiple_of));
}

Extent sliced(Builder& builder, const Extent& extent, const Slice& slice) {
  if (extent.constant >= 0) return Extent::of(builder, slice.length(extent.constant));
  if (slice.is_whole()) return extent;
  const Expr first = Slice::place(slice.start, extent.value);
  return {ceil_div(max(Slice::place(slice.stop, extent.value), first) - first, slice.step),
          slice.multiple_of(extent.multiple_of)};
}

Source slice(const Named<Source>& inputs, const Attributes& attributes) {
  const Source& x = inputs.at("x");
  const size_t axis = axis_of(attributes, x.shape().size());
  const Slice slice(attributes);
  const Extent whole = x.shape()[axis];
  Extents shape = x.shape();
  shape[axis] = sliced(x.builder(), whole, slice);
  if (is_same(shape[axis], whole) && !slice.reversed) return x;
  // A start past the end leaves nothing to read.
  const int64_t aligned_to =
      slice.start >= 0 ? slice.start : std::gcd(slice.start, whole.multiple_of);
  const uint32_t run = axis + 1 < shape.size()            ? x.longest_run()
                       : slice.step > 1 || slice.reversed ? 1
                                                          : std::gcd(aligned_to, x.longest_run());
  const IndexMap map = [slice, axis, size = whole.value](Coords at) {
    at[axis] =
        at[axis] * slice.step + (slice.start >= 0 ? slice.start : Slice::place(slice.start, size));
    if (slice.reversed) at[axis] = size - 1 - at[axis];
    return at;
  };
  return viewed(x, shape, map, run);
}

std::optional<View> view(const OpCall& call, const View& x) {
  const size_t axis = axis_of(call.attributes, x.shape.size());
  const Slice slice(call.attributes);
  if (slice.reversed) return std::nullopt;
  View y = x;
  y.shape[axis] = slice.length(x.shape[axis]);
  y.offset += Slice::place(slice.start, x.shape[axis]) * x.strides[axis];
  if (y.shape[axis] > 1) y.strides[axis] *= slice.step;
  return if_usable(call, y);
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
    const int64_t given = call.attributes.integer(name);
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

std::vector<Expected> reference(const OpCall& call, const Named<HostTensor>& inputs) {
  return gathered(inputs.at("x"), places_on_host(call));
}

Excerpt excerpt(const ExcerptRequest& request) {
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

std::vector<Case> cases() {
  const Case::Input digits = {"x", "i32[8]", data::values({0, 1, 2, 3, 4, 5, 6, 7})};
  return {
      {"golden",
       {digits},
       {{"start", "1"}, {"stop", "-2"}, {"step", "2"}},
       {data::values({1, 3, 5})}},
      {"backwards",
       {digits},
       {{"start", "99"}, {"stop", "1"}, {"step", "-3"}},
       {data::values({7, 4})}},
      {"the last token", {{"x", "f16[2,s,8]"}}, {{"axis", "1"}, {"start", "-1"}}, {}, {{"s", 5}}},
      {"within blocks", {{"x", "q4_0[3,96]"}}, {{"axis", "-1"}, {"start", "20"}, {"stop", "68"}}},
      {"named columns",
       {{"x", "f32[3,n<=16]"}},
       {{"axis", "1"}, {"start", "-20"}, {"stop", "-2"}},
       {},
       {{"n", 11}},
       true},
      {"named, backwards", {{"x", "u8[n,3]"}}, {{"start", "-2"}, {"step", "-2"}}, {}, {{"n", 6}}},
      {"nothing", {{"x", "f32[4,3]"}}, {{"start", "3"}, {"stop", "1"}}},
  };
}

}  // namespace of_slice

OpEntry slice_op() {
  using namespace of_slice;
  return {
      .id = "tensor.slice",
      .category = "tensor",
      .summary = "x[start:stop:step] along an axis, as in Python",
      .inputs = {{"x", "any tensor"}},
      .attributes = {{"axis", "negative counts from the last", "0"},
                     {"start", "the first place; negative counts from the end"},
                     {"stop", "the place that it ends before"},
                     {"step", "negative goes backwards", "1"}},
      .infer =
          [](const OpCall& call) {
            TensorType y{call.input("x").element.scalar(), call.input("x").shape};
            Dim& dim = y.shape[axis_of(call.attributes, y.rank())];
            dim = sliced(dim, Slice(call.attributes));
            return std::vector{y};
          },
      .value = slice,
      .reference = SampledReference{reference, excerpt},
      .cases = cases,
      .view = view,
  };
}

}  // namespace heddle::detail::inline ops
