// The main loops can overflow where the plain formula would not: they round operands to f16, and
// sum codes before scaling them. Whatever comes out infinite or NaN is made again by that formula.
// That is slow, but costs other data only an addition for each sum.
#pragma once

#include <functional>

#include "loops/matmul_loops.hpp"

namespace heddle::ops {

/// What a lane holds of one tile of a product.
struct Accumulators {
  /// Takes an output's sums, one for each `b`. The first has the least row and column.
  using Visit = std::function<void(Expr sums, Expr row, Expr col)>;

  Expr start, end;  ///< Their part of K.
  uint32_t step;    ///< `start` is a multiple of it.
  std::function<void(const Visit&)> each;
};

/// Redoes those that are not finite, and stores them over what was stored. Mending them before the
/// store would take registers from the main loop. Lanes need not reach it together.
void redo_sums(const Product& product, const Accumulators& held);

}  // namespace heddle::ops
