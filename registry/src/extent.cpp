#include <algorithm>
#include <bit>
#include <numeric>

#include "heddle/ir/detail/draft.hpp"
#include "heddle/ir/detail/facts.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/registry/source.hpp"

namespace heddle {

Extent Extent::of(Builder& builder, const Dim& dim) {
  if (!dim.is_named()) return {builder.constant(u32, dim.size), dim.size, dim.size};
  // A size that was derived and then derived back may have another bound. Both are true of it.
  const std::vector<Param>& params = detail::Draft::of(builder).program.params;
  if (const auto known = std::ranges::find(params, dim.name, &Param::name);
      known != params.end() && known->type == u32)
    return {builder.param(Param(*known)), dim.multiple_of};
  return {builder.param({dim.name, u32, dim.multiple_of, uint32_t(dim.bound)}), dim.multiple_of};
}

uint32_t Extent::common_run(uint32_t limit) const {
  return uint32_t(std::gcd(multiple_of, int64_t{std::bit_floor(limit)}));
}

Extents extents_of(Builder& builder, const Shape& shape) {
  Extents extents;
  for (const Dim& dim : shape) extents.push_back(Extent::of(builder, dim));
  return extents;
}

Extent broadcast(const Extent& a, const Extent& b) {
  if (b.constant == 1 || a.value.id() == b.value.id()) return a;
  if (a.constant == 1 || b.constant >= 0) return b;
  if (a.constant >= 0) return a;
  return {select(a.value == 1, b.value, a.value), std::gcd(a.multiple_of, b.multiple_of)};
}

Extent product(Builder& builder, std::span<const Extent> extents) {
  if (extents.empty()) return Extent::of(builder, 1);
  Extent all = extents[0];
  for (const Extent& extent : extents.subspan(1)) {
    // If it does not fit, a factor is still a divisor.
    const bool fits = double(all.multiple_of) * double(extent.multiple_of) < 0x1p62;
    const int64_t multiple = fits ? all.multiple_of * extent.multiple_of : all.multiple_of;
    all = {all.value * extent.value, multiple,
           fits && all.constant >= 0 && extent.constant >= 0 ? multiple : -1};
  }
  if (all.constant > UINT32_MAX) {
    detail::fail(ErrorKind::unsupported,
                 "it counts {} of its axes as one, and their {} elements do not fit 32 bits",
                 extents.size(), all.constant);
  }
  return all;
}

bool needs_wide_index(std::span<const Extent> shape) {
  double count = 1;
  for (const Extent& extent : shape) {
    if (extent.value.is_literal()) continue;
    const Program& program = detail::Draft::of(extent.value.builder()).program;
    // With no bound it is taken to be small. A call that is larger gets a kernel of its own.
    count *= detail::upper_bound(program, extent.value.id(), kMaxDim).value_or(0);
  }
  return count > UINT32_MAX;
}

Coords unflatten(Expr index, std::span<const Extent> shape) {
  Coords coords(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    coords[axis] = axis == 0 && shape[0].constant != 1 ? index : index % shape[axis].value;
    if (index.type() == i64) coords[axis] = cast(u32, coords[axis]);
    if (axis > 0) index = index / shape[axis].value;
  }
  return coords;
}

void for_each_run(Builder& builder, const Extents& shape, uint32_t run,
                  const std::function<void(const Coords&)>& body) {
  Extents runs = shape;
  if (run > 1) runs.back() = {runs.back().value / run};
  const auto visit = [&](Coords coords) {
    if (run > 1) coords.back() = coords.back() * run;
    body(coords);
  };
  if (!needs_wide_index(shape)) {
    return builder.for_each(product(builder, shape).value / run,
                            [&](Expr index) { visit(unflatten(index, runs)); });
  }
  // The grid's second axis takes the rows in batches, each of about this many runs.
  constexpr uint32_t kBatch = 1 << 16;
  const std::span<const Extent> outer(shape.begin(), shape.end() - 1);
  const Expr rows = product(builder, outer).value;
  const Expr across = runs.back().value;
  const Expr batch = clamp(kBatch / max(across, 1), 1, max(rows, 1));
  builder.grid(0, ceil_div(rows, batch));
  const Expr first = builder.group_id(1) * batch;
  builder.for_each(batch * across, [&](Expr index) {
    builder.if_(first < rows && index / across < rows - first, [&] {
      Coords coords = unflatten(first + index / across, outer);
      coords.push_back(index % across);
      visit(coords);
    });
  });
}

}  // namespace heddle
