// The two main loops of a matmul. Each makes one tile of a product of matrices.
#pragma once

#include <variant>

#include "heddle/ir/detail/matrix_units.hpp"
#include "heddle/ops/parts.hpp"
#include "parts/panel.hpp"

namespace heddle::detail::inline ops {

/// The floats that the bytes of `a` and of `b` stand for, if any.
using Fp8Pair = std::array<Fp8, 2>;

/// What the built-in ops may say of a product's operands, beyond their types.
struct Factors {
  Fp8Pair fp8 = {};
  /// What matrix units take both as, if that is not the type of `a`.
  Scalar type = Scalar::none;
  bool a_is_softmax = false;
  /// In the shape of `a`, and false for a term that is left out, whatever `b` holds.
  std::optional<Source> seen = {};
};

struct Product {
  Source a;
  /// If there are several, they have one shape, and `y` is given a vector of their sums.
  std::vector<Source> b;
  bool transpose_b;
  Sink y;
  Factors factors = {};

  bool is_fp8() const { return factors.fp8[0] != Fp8::none; }
  Scalar activations() const { return factors.type == Scalar::none ? a.type() : factors.type; }
  Scalar sum_type() const {
    return is_integer(a.type()) && is_integer(b[0].type()) && !is_fp8() ? i32 : f32;
  }
};

/// A workgroup's part of a product.
struct Share {
  Expr row_tile, col_tile;
  Expr split = {};  ///< Of K, if the schedule splits it.
};

/// For few rows, where reading `b` is all the cost. Each lane keeps `m` × `n` sums and takes `step`
/// values of K at a time. `lanes` of them share those sums, each on its own slices of K.
struct RowsSchedule {
  uint32_t threads, lanes, m, n, step;
  /// With `transpose_b`, how many of a lane's rows of `b` are neighbours, and so may share words.
  uint32_t adjacent = 1;
  /// The kind. Lanes load the same, but f16 products are made on matrix units.
  bool diagonal = false;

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

  /// The kind `warpgroup`, whose teams are four subgroups.
  bool warpgroups = false;
  bool fp8 = false;  ///< The kinds `matrix_fp8` and `warpgroup_fp8`.

  static TiledSchedule from(const Schedule& schedule);
  Schedule to_schedule() const;
  uint32_t threads() const { return teams_m * teams_n * down * across; }
  bool uses_matrix_units() const { return depth != 0; }

  /// What tiles and fragments hold, given the type of the operand and of the activations.
  Scalar held_type(Scalar operand, Scalar a) const;
  Panel::Window a_window() const;
  Panel::Window b_window(bool transpose_b) const;
};

/// Whether it is of a kind that takes `TiledSchedule::depth`.
bool is_for_matrix_units(const Schedule& schedule);

void multiply_rows(const Product& product, const RowsSchedule& schedule, const Share& share);
/// `panels` keeps those of the program's first product, whose tiles the later ones use.
void multiply_tiles(const Product& product, const TiledSchedule& schedule, const Share& share,
                    std::vector<Panel>& panels);

/// The loop that a schedule names, in one program. It sets the workgroup, but not the grid.
class MatmulLoop {
 public:
  MatmulLoop(Builder& builder, const Schedule& schedule);

  // A tile's size.
  uint32_t rows() const;
  uint32_t cols() const;
  uint32_t splits() const;

  /// A program may hold several, if their operands have the same types and a workgroup runs one.
  void run(const Product& product, const Share& share);

 private:
  std::variant<RowsSchedule, TiledSchedule> schedule_;
  std::vector<Panel> panels_;
};

/// As `matmul_schedules`, but none splits K. Each workgroup multiplies by `weights` of `b`.
std::vector<Schedule> unsplit_schedules(const MatmulProblem& problem, const Target& target,
                                        uint32_t weights = 1);

/// One that hands fp8 codes to the target's matrix units, for a problem whose operands are u8.
std::optional<Schedule> fp8_schedule(const MatmulProblem& problem, const Target& target);

struct Multiplication {
  MatmulOperands operands;
  Factors factors;
};

/// `matmul`, with more said of its operands.
std::vector<Program> multiply(std::string_view name,
                              const std::function<Multiplication(Builder&)>& describe,
                              const Schedule& schedule);

}  // namespace heddle::detail::inline ops
