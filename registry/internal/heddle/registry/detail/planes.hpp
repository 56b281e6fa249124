// How a kernel addresses a plane. In one of 4 GiB or more, the leading axes are wide: their strides
// are i64. The other axes keep 32-bit offsets, as in a small plane.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "heddle/registry/source.hpp"

namespace heddle::detail::inline registry {

/// The most that u32 offsets reach in a buffer, which may be bound up to 256 bytes early.
inline constexpr uint64_t kMaxNarrowBytes = (uint64_t{1} << 32) - 256;

/// A contiguous array with each size at its bound. Nothing if one has none, or no memory holds it.
std::optional<View> largest_array(Scalar type, std::span<const Expr> shape);
/// How many of its axes must be wide.
uint32_t wide_axes_of(const View& view);

struct Addressing {
  std::vector<Expr> strides;
  Expr count;
};

/// An axis that has no entry in `strides` lies right outside those after it.
Addressing address_plane(Builder& builder, std::span<const Expr> shape, uint32_t wide_axes,
                         std::vector<Expr> strides = {});

}  // namespace heddle::detail::inline registry
