// What schedules and legalisation must agree on about matrix units.
#pragma once

#include <optional>

#include "heddle/ir/program.hpp"
#include "heddle/ir/target.hpp"

namespace heddle::detail {

/// Whether fragments so spread can be the operands of the target's instruction of this shape.
bool suits_matrix_units(const Spread& spread, const MatrixShape& shape, const Target& target);
/// One that does, with a word of K and two sums at a time for each lane.
std::optional<Spread> matrix_spread(const MatrixShape& shape, const Target& target);

/// The workgroup memory through which a subgroup reaches the elements of a cooperative matrix.
uint32_t scratch_bytes(const MatrixShape& shape);
uint32_t scratch_stride(const MatrixShape& shape);

}  // namespace heddle::detail
