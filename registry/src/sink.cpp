#include <algorithm>

#include "heddle/registry/detail/planes.hpp"
#include "heddle/registry/source.hpp"
#include "runs.hpp"

namespace heddle {

using detail::advanced;
using detail::convert_by_value;

namespace {

PlaneMemory declare_scratch(Builder& builder, std::string_view name, Access access, Scalar type,
                            const Extents& shape) {
  std::vector<Expr> sizes;
  for (const Extent& extent : shape) sizes.push_back(builder.constant(u32, extent.value));
  const std::optional<View> largest = detail::largest_array(type, sizes);
  auto [strides, count] =
      detail::address_plane(builder, sizes, largest ? detail::wide_axes_of(*largest) : 0);
  if (count.type() == u32) {
    // A count that would wrap saturates instead, and is then refused for its size.
    count = builder.constant(u32, 1);
    for (size_t axis = sizes.size(); axis-- > 0;)
      count = select(mul_high(count, sizes[axis]) == 0, count * sizes[axis], UINT32_MAX);
  }
  return {builder.storage(name, access, type, count).aligned(256), strides};
}

}  // namespace

Sink::Sink(Builder& builder, Extents shape, Storer storer)
    : builder_(&builder), shape_(std::move(shape)), storer_(std::move(storer)) {}

Sink Sink::stored(Extents shape, PlaneMemory plane) {
  Builder& builder = plane.memory.builder();
  return {builder, std::move(shape),
          [plane = std::move(plane)](const Coords& coords, std::span<const Expr> values) {
            const Scalar type = plane.memory.type();
            std::vector<Expr> converted;
            for (const Expr& value : values)
              converted.push_back(value.is_literal() ? plane.memory.builder().constant(type, value)
                                                     : convert_by_value(type, value));
            plane.memory.store(plane.index(coords, coords.empty() ? 0 : coords.back()),
                               pack(converted));
          }};
}

void Sink::store(const Coords& coords, std::span<const Expr> values) const {
  storer_(detail::checked_run(*builder_, shape_, coords, values.size()), values);
}

void Sink::store_clipped(const Coords& coords, std::span<const Expr> values) const {
  const Coords start = detail::checked_run(*builder_, shape_, coords, values.size());
  const size_t length = shape_.empty() ? 1 : extent(-1).common_run(uint32_t(values.size()));
  for (size_t done = 0; done < values.size(); done += length) {
    const Coords at = advanced(start, done);
    Expr inside = builder_->constant(boolean, true);
    for (size_t axis = 0; axis < at.size(); ++axis)
      inside = inside && at[axis] < shape_[axis].value;
    builder_->if_(inside, [&] { storer_(at, values.subspan(done, length)); });
  }
}

Sink Sink::map(std::function<Expr(Expr, const Coords&)> function) const {
  return {*builder_, shape_,
          [inner = *this, function = std::move(function)](const Coords& coords,
                                                          std::span<const Expr> values) {
            std::vector<Expr> mapped;
            for (size_t i = 0; i < values.size(); ++i)
              mapped.push_back(function(values[i], advanced(coords, i)));
            inner.store(coords, mapped);
          }};
}

Sink Sink::view(Extents shape, IndexMap map, bool keeps_runs) const {
  return {*builder_, std::move(shape),
          [inner = *this, map = std::move(map), keeps_runs](const Coords& coords,
                                                            std::span<const Expr> values) {
            const size_t length = keeps_runs ? values.size() : 1;
            for (size_t done = 0; done < values.size(); done += length)
              inner.store(map(advanced(coords, done)), values.subspan(done, length));
          }};
}

Sink Sink::rows() const {
  auto [shape, map] = detail::as_rows(*builder_, shape_);
  return view(std::move(shape), std::move(map), !shape_.empty());
}

Scratch::Scratch(Builder& builder, std::string_view name, Access access, Scalar type,
                 const Extents& shape)
    : extents(shape), plane(declare_scratch(builder, name, access, type, shape)) {}

void copy(const Source& from, const Sink& to) {
  const uint32_t run =
      from.shape().empty() ? 1 : from.extent(-1).common_run(std::min(from.longest_run(), 8U));
  for_each_run(from.builder(), from.shape(), run,
               [&](const Coords& at) { to.store(at, from.load(at, run)); });
}

}  // namespace heddle
