// What the ops that only move values share.
#pragma once

#include "builtin.hpp"

namespace heddle::detail::inline ops {

/// `Source::view`, where `map` keeps together the runs of up to `run` values.
inline Source viewed(const Source& x, Extents shape, IndexMap map, uint32_t run) {
  if (run >= x.longest_run()) return x.view(std::move(shape), std::move(map), true);
  return {x.builder(), x.type(), std::move(shape), run,
          [x, map = std::move(map)](const Coords& at, uint32_t count) {
            return x.load_codes(map(at), count)[0];
          }};
}

inline bool is_same(const Extent& a, const Extent& b) { return a.value.id() == b.value.id(); }

inline std::vector<int64_t> sizes_of(const Shape& shape) {
  std::vector<int64_t> sizes;
  for (const Dim& dim : shape) sizes.push_back(dim.size);
  return sizes;
}

/// For host references: the values at each place of `view`, in row-major order.
inline std::vector<Expected> gathered(const HostTensor& x, const View& view) {
  const std::vector<double> values = x.values();
  Expected expected;
  for (int64_t i = 0; i < view.count(); ++i) expected.values.emplace_back(values[view.place_of(i)]);
  return {expected};
}

}  // namespace heddle::detail::inline ops
