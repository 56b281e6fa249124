// A matmul's main loop by itself, for kernels that decide which tile each workgroup makes.
#pragma once

#include "heddle/ir/matrix_units.hpp"
#include "heddle/ops/parts.hpp"
#include "heddle/ops/tile_loader.hpp"

namespace heddle {

/// As `MatmulOperands`, with no batch axes.
struct Product {
  Source a;
  /// If there are several, they have one shape, and `y` is given a vector of their sums.
  std::vector<Source> b;
  bool transpose_b;
  Sink y;
  MatmulOptions options = {};

  bool is_fp8() const { return options.fp8[0] != Fp8::none; }
  Scalar activations() const { return options.type == Scalar::none ? a.type() : options.type; }
  Scalar accumulator_type() const {
    return is_integer(a.type()) && is_integer(b[0].type()) && !is_fp8() ? i32 : f32;
  }
};

/// A workgroup's part of a product, counted in tiles.
struct TileCoord {
  Expr row, col;
  Expr split = {};  ///< Of K, if the schedule splits it.
};

/// The loop that a schedule names, in one program. It sets the workgroup, but not the grid.
class MatmulLoop {
 public:
  MatmulLoop(Builder& builder, const Schedule& schedule);

  // A tile's size, and how many workgroups share its K.
  uint32_t rows() const { return rows_; }
  uint32_t cols() const { return cols_; }
  uint32_t splits() const { return splits_; }

  /// A program may hold several, if their operands have the same types and a workgroup runs one.
  void run(const Product& product, const TileCoord& tile);

 private:
  Schedule schedule_;
  uint32_t rows_, cols_, splits_ = 1;
  std::vector<TileLoader> loaders_;
};

/// As `matmul_schedules`, but none splits K. Each workgroup multiplies by `weights` of `b`.
std::vector<Schedule> unsplit_schedules(const MatmulProblem& problem, const Target& target,
                                        uint32_t weights = 1);

/// Whether ordinary weights of this element can be multiplied in f16. For the others, ask for a
/// schedule as if they were f32.
bool weights_suit_f16(const Element& element);

}  // namespace heddle
