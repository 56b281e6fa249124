// The two main loops of a matmul. Each makes one tile of a product of matrices.
#pragma once

#include "heddle/ops/matmul_loop.hpp"
#include "heddle/tiles/kernel.hpp"

namespace heddle::ops {

/// One output of `Products`, with no batch axes.
struct Product {
  Source a;
  std::vector<Source> b;
  bool transpose_b;
  Sink y;
  MatmulOptions options = {};
  std::optional<Source> rounded_a = {};  ///< What matrix units take for it, if that is stored.

  bool is_fp8() const { return options.fp8[0] != Fp8::none; }
  Scalar activations() const { return options.type == Scalar::none ? a.type() : options.type; }
  Scalar accumulator_type() const {
    return is_integer(a.type()) && is_integer(b[0].type()) && !is_fp8() ? i32 : f32;
  }
};

/// A workgroup's part of a product, counted in tiles.
struct TileCoord {
  Expr row, col, split;
};

/// For few rows, where reading `b` is all the cost. Each lane keeps `m` × `n` accumulators and
/// takes `step` values of K at a time. `lanes` of them share those outputs, each on its own slices
/// of K.
struct RowsSchedule {
  uint32_t threads, lanes, m, n, step;
  /// With `transpose_b`, how many of a lane's rows of `b` are neighbours, and so may share words.
  uint32_t adjacent = 1;

  static RowsSchedule from(const Schedule& schedule);
  Schedule to_schedule() const;
  uint32_t cols() const { return threads / lanes * n; }
};

/// A workgroup makes `m` × `n` of the output, `k` deep at a time, with `warps_m` × `warps_n` warps,
/// which the text calls teams.
struct TiledSchedule {
  /// `split` is for f32 at full precision, `f16` for `precision=fast` without bf16, and `int8` for
  /// integer codes with scales along K.
  enum class Kind : uint8_t {
    tiled,
    matrix,
    matrix_split,
    matrix_f16,
    matrix_int8,
    matrix_fp8,
    warpgroup,
    warpgroup_fp8
  };

  Kind kind;
  uint32_t m, n, k, warps_m, warps_n;
  Spread lanes;
  uint32_t stages = 1;
  uint32_t splits = 1;  ///< Workgroups that share the K of one tile.
  uint32_t layers = 1;  ///< Warps that do.
  /// Workgroups go down so many tiles before they go across, so that L2 holds what they share.
  uint32_t band = 1;

  // For matrix units.
  bool swizzle = false, prefetch = true;
  bool direct = false;  ///< The product is made transposed, so that lanes can decode their weights.
  bool late = false;    ///< `TileSchedule::late_scales`.
  bool rounded = false;  ///< A kernel before this one rounds f32 activations.
  bool producer = false;
  uint32_t resident = 0;  ///< If not 0, so many workgroups take all the tiles in turn.

  static TiledSchedule from(const Schedule& schedule);
  Schedule to_schedule() const;
  std::string_view kind_name() const;
  TileSchedule for_tiles() const;
  bool uses_matrix_units() const { return kind != Kind::tiled; }
  bool uses_warpgroups() const { return kind == Kind::warpgroup || kind == Kind::warpgroup_fp8; }
  bool is_fp8() const { return kind == Kind::matrix_fp8 || kind == Kind::warpgroup_fp8; }
  /// What is multiplied, given the type of the operand and of the activations.
  Scalar held_type(Scalar operand, Scalar a) const;
};

void multiply_rows(const Product& product, const RowsSchedule& schedule, const TileCoord& tile);
void multiply_tiles(TileKernel& kernel, const Product& product, const TiledSchedule& schedule,
                    const TileCoord& tile);

/// The codes of a stored 8-bit format.
const Source& bytes_of(const Source& source);
/// A vector across several scales comes with them applied, so its codes are taken `singly`.
Source codes_of(const Source& source, Scalar type, bool singly);

/// Of weights that one schedule must serve beside these activations, those to choose it for.
Element most_demanding(const Element& x, std::span<const Element> weights);

inline bool is_repacked(const Element& element) {
  return element.format() != nullptr && element.format()->is_tiled();
}

}  // namespace heddle::ops
