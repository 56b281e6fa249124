#include "heddle/registry/excerpt.hpp"

#include <numeric>

namespace heddle {

std::vector<int64_t> every_index(const Dim& dim) {
  std::vector<int64_t> indices(dim.size);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

Picks every_index(const Shape& shape) {
  Picks picks;
  for (const Dim& dim : shape) picks.push_back(every_index(dim));
  return picks;
}

Picks broadcast_picks(const Shape& operand, std::span<const std::vector<int64_t>> picks) {
  Picks own(picks.end() - std::ssize(operand), picks.end());
  for (size_t axis = 0; axis < own.size(); ++axis) {
    if (operand[axis].is(1)) own[axis] = {0};
  }
  return own;
}

Excerpt elementwise_excerpt(const ExcerptRequest& request) {
  Excerpt excerpt{{request.wanted}};
  for (const auto& [name, type] : request.call.inputs)
    excerpt.operands[name] = broadcast_picks(type.shape, request.wanted);
  return excerpt;
}

}  // namespace heddle
