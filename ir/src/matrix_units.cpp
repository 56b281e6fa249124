#include "heddle/ir/detail/matrix_units.hpp"

#include <algorithm>

namespace heddle::detail {

bool suits_matrix_units(const Spread& spread, const MatrixShape& shape, const Target& target) {
  if (spread.depth == 0 || spread.run < 2 || spread.team_size() != target.subgroup_size)
    return false;
  if (target.api == Api::cuda) return spread.across == 4;
  return shape.m % spread.down == 0 && shape.k % (spread.across * spread.depth) == 0 &&
         shape.n % (spread.across * spread.run) == 0 &&
         shape.n % (spread.down * spread.run / 2) == 0;
}

std::optional<Spread> matrix_spread(const MatrixShape& shape, const Target& target) {
  for (const uint32_t across : {4, 2, 8}) {
    const Spread spread{target.subgroup_size / across, across, 2, 4 / size_of(shape.a)};
    if (spread.down != 0 && suits_matrix_units(spread, shape, target)) return spread;
  }
  return std::nullopt;
}

// Eight more words put the pairs of four rows in different banks.
uint32_t scratch_stride(const MatrixShape& shape) {
  return std::max(shape.n * 4, shape.k * size_of(shape.a)) + 32;
}
uint32_t scratch_bytes(const MatrixShape& shape) {
  return std::max(shape.m, shape.n) * scratch_stride(shape);
}

}  // namespace heddle::detail
