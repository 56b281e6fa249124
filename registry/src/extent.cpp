#include <algorithm>
#include <bit>
#include <numeric>

#include "heddle/ir/detail/draft.hpp"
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

Extent product(Builder& builder, std::span<const Extent> extents) {
  if (extents.empty()) return Extent::of(builder, 1);
  Extent all = extents[0];
  for (const Extent& extent : extents.subspan(1)) {
    // Operands this large are refused before launch, and a factor is still a divisor.
    const bool fits = double(all.multiple_of) * double(extent.multiple_of) < 0x1p62;
    const int64_t multiple = fits ? all.multiple_of * extent.multiple_of : all.multiple_of;
    all = {all.value * extent.value, multiple,
           fits && all.constant >= 0 && extent.constant >= 0 ? multiple : -1};
  }
  return all;
}

Coords unflatten(Expr index, std::span<const Extent> shape) {
  Coords coords(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    coords[axis] = axis == 0 && shape[0].constant != 1 ? index : index % shape[axis].value;
    index = index / shape[axis].value;
  }
  return coords;
}

}  // namespace heddle
