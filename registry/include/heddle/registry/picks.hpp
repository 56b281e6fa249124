// Working with some indices of each axis of a tensor.
#pragma once

#include <span>

#include "heddle/registry/excerpt.hpp"

namespace heddle {

Shape shape_of(const Picks& picks);
/// The place of each combination in a tensor of this shape, in row-major order.
std::vector<int64_t> places_of(const Picks& picks, const Shape& shape);

std::vector<int64_t> sorted_set(std::vector<int64_t> indices);
/// Where an index stands in a sorted set, or -1.
int64_t place_in(std::span<const int64_t> set, int64_t index);

/// The picked values. Of a format only their blocks are decoded, and they come as f32.
HostTensor take(const HostTensor& tensor, const Picks& picks);

}  // namespace heddle
