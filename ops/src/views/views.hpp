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

/// A transpose's attribute `order`, checked.
std::vector<size_t> order_of(const Attributes& attributes, size_t rank);

}  // namespace heddle::ops::views
