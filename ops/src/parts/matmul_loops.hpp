// The two main loops of a matmul. Each works on matrices, and uses the grid's x and y.
#pragma once

#include "heddle/registry/op.hpp"
#include "parts/panel.hpp"

namespace heddle::detail {

struct Product {
  Source a, b;
  bool transpose_b;
  Sink y;
  Scalar sum_type;
};

/// For few rows, where reading `b` is all the cost. Each lane keeps `m` × `n` sums and takes `step`
/// values of K at a time. `lanes` of them share those sums, each on its own slices of K.
struct RowsSchedule {
  uint32_t threads, lanes, m, n, step;
  /// With `transpose_b`, how many of a lane's rows of `b` are neighbours, and so may share words.
  uint32_t adjacent = 1;

  static RowsSchedule from(const Schedule& schedule);
  Schedule to_schedule() const;
};

/// A workgroup makes `m` × `n` of the output, `k` deep at a time. Its `teams_m` × `teams_n` teams
/// each have `down` × `across` lanes.
struct TiledSchedule {
  uint32_t m, n, k, teams_m, teams_n, down, across;
  uint32_t stages;      ///< Of the tiles in workgroup memory. 0: there are none.
  uint32_t splits = 1;  ///< Workgroups that share the K of one tile.

  // The kind `matrix` has these too.
  uint32_t run = 0, depth = 0;  ///< As in `Spread`.
  bool swizzle = false;
  /// `b` is not staged: each lane decodes its own weights, and the product is made transposed.
  bool direct = false;
  bool prefetch = true;  ///< What is loaded through registers is loaded a step early.

  static TiledSchedule from(const Schedule& schedule);
  Schedule to_schedule() const;
  uint32_t threads() const { return teams_m * teams_n * down * across; }
  bool uses_matrix_units() const { return depth != 0; }

  /// What tiles and fragments hold, given the type of the operand and of `a`.
  Scalar held_type(Scalar operand, Scalar a) const;
  Panel::Window a_window() const { return {m, k, stages, swizzle}; }
  Panel::Window b_window(bool transpose_b) const;
};

void multiply_rows(const Product& product, const RowsSchedule& schedule);
/// Sums over the `split`-th share of K.
void multiply_tiles(const Product& product, const TiledSchedule& schedule, Expr split);

}  // namespace heddle::detail
