// What sources and sinks share.
#pragma once

#include <bit>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/registry/source.hpp"

namespace heddle::detail::inline registry {

/// The coordinates of a run, with bare numbers made into values.
inline Coords checked_run(Builder& builder, const Extents& shape, Coords coords, size_t count) {
  if (coords.size() != shape.size())
    reject("a tensor of {} axes was given {} coordinates", shape.size(), coords.size());
  if (!std::has_single_bit(count) || (shape.empty() && count > 1))
    reject("a run of {} values is not a power of two along an axis", count);
  for (Expr& coordinate : coords) coordinate = builder.constant(u32, coordinate);
  return coords;
}

inline Coords advanced(Coords coords, size_t by) {
  if (by > 0) coords.back() = coords.back() + by;
  return coords;
}

/// As `cast`, but between integers it saturates.
inline Expr convert_by_value(Scalar to, Expr value) {
  const Scalar from = value.type().scalar;
  if (from == to || to == i64 || !is_integer(from) || !is_integer(to)) return cast(to, value);
  const Scalar wide = from == i64 ? i64 : is_signed(from) ? i32 : u32;
  const auto limit = [&](double far) { return rounded_to(wide, rounded_to(to, far)); };
  return cast(to, clamp(cast(wide, value), limit(-1e10), limit(1e10)));
}

/// A tensor's shape as a matrix, and the way from there back to its own coordinates.
inline std::pair<Extents, IndexMap> as_rows(Builder& builder, const Extents& shape) {
  if (shape.empty()) return {extents_of(builder, {1, 1}), [](const Coords&) { return Coords{}; }};
  const Extents outer(shape.begin(), shape.end() - 1);
  return {{product(builder, outer), shape.back()}, [outer](const Coords& at) {
            Coords coords = unflatten(at[0], outer);
            coords.push_back(at[1]);
            return coords;
          }};
}

}  // namespace heddle::detail::inline registry
