// What the ops that only move values share.
#pragma once

#include <algorithm>
#include <cctype>

#include "builtin.hpp"

namespace heddle::ops::views {

/// `Source::view`, where `map` keeps together the runs of up to `run` values.
inline Source viewed(const Source& x, Extents shape, IndexMap map, uint32_t run) {
  if (run >= x.longest_run()) return x.view(std::move(shape), std::move(map), true);
  return {x.builder(), x.type(), std::move(shape), run,
          [x, map = std::move(map)](const Coords& at, uint32_t count) {
            return x.load_codes(map(at), count)[0];
          }};
}

inline bool is_same(const Extent& a, const Extent& b) { return a.value.id() == b.value.id(); }

inline bool is_identifier(std::string_view text) {
  return !text.empty() && std::isdigit(uint8_t(text[0])) == 0 &&
         std::ranges::all_of(text, [](uint8_t c) { return std::isalnum(c) != 0 || c == '_'; });
}

/// How many values one block of a plane spans, on the axis that is `depth` from the last.
inline uint32_t block_on(const Plane& plane, size_t depth) {
  return plane.single ? Plane::kWhole : depth < plane.block.size() ? plane.block[depth] : 1;
}

/// Where an axis of a tensor is in one of its planes.
inline size_t stored_axis(const Plane& plane, size_t axis, size_t rank) {
  return plane.transposed && axis + 2 >= rank ? 2 * rank - 3 - axis : axis;
}

// A format's planes, each as a plain tensor.
inline Extents extents_of_plane(const PlaneMemory& plane) {
  Extents shape;
  for (const Expr& size : plane.shape) shape.push_back({size});
  return shape;
}
inline std::vector<Source> plane_sources(const std::vector<PlaneMemory>& planes) {
  std::vector<Source> all;
  for (const PlaneMemory& plane : planes)
    all.push_back(Source::stored(plane.memory.type(), extents_of_plane(plane), {plane}));
  return all;
}
inline std::vector<Sink> plane_sinks(const std::vector<PlaneMemory>& planes) {
  std::vector<Sink> all;
  for (const PlaneMemory& plane : planes)
    all.push_back(Sink::stored(extents_of_plane(plane), plane));
  return all;
}

inline AttributeSpec keep_format_attribute() {
  return {"keep_format", "copy a format's rows, and do not decode them", "", {"false", "true"}};
}
inline bool keeps_format(const OpCall& call) {
  return call.input("x").element.format() != nullptr && call.attributes.has("keep_format") &&
         call.attributes.flag("keep_format");
}

/// One kernel, in which each plane of `y` is made from that of `x`.
inline std::vector<Program> map_planes(
    const BuildContext& context, const std::string& name,
    const std::function<Source(const Source& from, const Plane& plane, const Extents& shape)>&
        map) {
  Builder builder(name);
  const std::vector<Source> from = plane_sources(context.planes(builder, "x", Access::read));
  const std::vector<PlaneMemory> to = context.planes(builder, "y", Access::write);
  const std::vector<Plane> planes = planes_of(context.call.input("x").element);
  for (size_t i = 0; i < planes.size(); ++i)
    copy(map(from[i], planes[i], extents_of_plane(to[i])), plane_sinks(to)[i]);
  return {builder.finish()};
}

/// A pad's attribute `before` or `after`, for each axis.
Shape padding_of(const Attributes& attributes, std::string_view side, size_t rank);
/// A transpose's attribute `order`, checked.
std::vector<size_t> order_of(const Attributes& attributes, size_t rank);

}  // namespace heddle::ops::views
