#pragma once

#include "heddle/ir/expr.hpp"

namespace heddle::detail::inline ops {

/// The exponent of a power of two that a number is certainly a multiple of, by how it was made: 0
/// for an integer, and −24 for an integer times an f16. For any f32 at all it is −149 or less.
int lowest_bit(Expr number);

}  // namespace heddle::detail::inline ops
