#include "heddle/registry/detail/planes.hpp"

#include <algorithm>

#include "heddle/ir/detail/draft.hpp"
#include "heddle/ir/detail/facts.hpp"

namespace heddle::detail::inline registry {

std::optional<View> largest_array(Scalar type, std::span<const Expr> shape) {
  constexpr double kMostElements = 0x1p48;
  std::vector<int64_t> sizes;
  double count = 1;
  for (const Expr& size : shape) {
    const std::optional<uint32_t> most =
        upper_bound(Draft::of(size.builder()).program, size.id(), kMaxDim);
    if (!most) return std::nullopt;
    count *= double(std::max<int64_t>(sizes.emplace_back(*most), 1));
  }
  return count > kMostElements ? std::nullopt : std::optional(View::contiguous(type, sizes));
}

uint32_t wide_axes_of(const View& view) {
  // It leaves room for what an op adds to an offset.
  constexpr int64_t kMostOffset = int64_t{1} << 31;
  const int64_t size = size_of(view.type);
  if (uint64_t(view.extent() * size) <= kMaxNarrowBytes) return 0;
  auto axes = uint32_t(view.shape.size());
  for (int64_t span = 1;; --axes) {
    span += (view.shape[axes - 1] - 1) * view.strides[axes - 1];
    if (span * size > kMostOffset) return axes;
  }
}

Addressing address_plane(Builder& builder, std::span<const Expr> shape, uint32_t wide_axes,
                         std::vector<Expr> strides) {
  const size_t given = strides.size();
  strides.resize(shape.size());
  Expr count = builder.constant(u32, 1);
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (axis >= given) strides[axis] = count;
    strides[axis] = cast(axis < wide_axes ? i64 : u32, strides[axis]);
    count = axis < given ? count + (shape[axis] - 1) * strides[axis] : strides[axis] * shape[axis];
  }
  return {strides, count};
}

}  // namespace heddle::detail::inline registry
