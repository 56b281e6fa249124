// The two main loops of a matmul. Each makes one tile of a product of matrices.
#pragma once

#include "heddle/ops/matmul_loop.hpp"

namespace heddle::ops {

/// For few rows, where reading `b` is all the cost. Each lane keeps `m` × `n` accumulators and
/// takes `step` values of K at a time. `lanes` of them share those outputs, each on its own slices
/// of K.
struct RowsSchedule {
  uint32_t threads, lanes, m, n, step;
  /// With `transpose_b`, how many of a lane's rows of `b` are neighbours, and so may share words.
  uint32_t adjacent = 1;
  /// The kind. Lanes load the same, but f16 products are made on matrix units.
  bool diagonal = false;

  static RowsSchedule from(const Schedule& schedule);
  Schedule to_schedule() const;
};

/// A workgroup makes `m` × `n` of the output, `k` deep at a time. Its `warps_m` × `warps_n` warps
/// each have `down` × `across` lanes: a subgroup or a warpgroup, which the text calls a team.
struct TiledSchedule {
  uint32_t m, n, k, warps_m, warps_n, down, across;
  uint32_t stages;      ///< Of the tiles in workgroup memory. 0: there are none.
  uint32_t splits = 1;  ///< Workgroups that share the K of one tile.

  // The kind `matrix` has these too.
  uint32_t width = 0, depth = 0;  ///< Of a lane's vectors: `Spread::run` and `Spread::depth`.
  bool swizzle = false;
  /// `b` is not staged: each lane decodes its own weights, and the product is made transposed.
  bool direct = false;
  bool prefetch = true;  ///< What is loaded through registers is loaded a step early.

  /// The kind `warpgroup`, whose warps are four subgroups.
  bool warpgroups = false;
  bool fp8 = false;  ///< The kinds `matrix_fp8` and `warpgroup_fp8`.

  static TiledSchedule from(const Schedule& schedule);
  Schedule to_schedule() const;
  uint32_t threads() const { return warps_m * warps_n * down * across; }
  bool uses_matrix_units() const { return depth != 0; }

  /// What tiles and fragments hold, given the type of the operand and of the activations.
  Scalar held_type(Scalar operand, Scalar a) const;
  TileLoader::Staging a_staging() const;
  TileLoader::Staging b_staging(bool transpose_b) const;
};

/// Whether it is of a kind that takes `TiledSchedule::depth`.
bool is_for_matrix_units(const Schedule& schedule);

void multiply_rows(const Product& product, const RowsSchedule& schedule, const TileCoord& tile);
/// `loaders` keeps those of the program's first product, whose tiles the later ones use.
void multiply_tiles(const Product& product, const TiledSchedule& schedule, const TileCoord& tile,
                    std::vector<TileLoader>& loaders);

/// One that hands fp8 codes to the target's matrix units, for a problem whose operands are u8.
std::optional<Schedule> fp8_schedule(const MatmulProblem& problem, const Target& target);

}  // namespace heddle::ops
