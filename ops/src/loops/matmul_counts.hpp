// What each of a matmul's schedules does, for the cost model.
#pragma once

#include "heddle/tiles/cost.hpp"
#include "loops/matmul_loops.hpp"

namespace heddle::ops {

/// What the loops need to know of an operand's element.
struct OperandFacts {
  explicit OperandFacts(const Element& element);

  Scalar type;
  double bytes;  ///< A value's.
  bool is_plain, is_repacked;
  bool is_widened = false;  ///< It is plain, but made from small floats.
  /// Whether its bytes can be copied to workgroup memory as they are, and decoded there.
  bool has_one_plane;
  std::optional<Encoding> encoding;
  uint32_t load_width;  ///< Of a lane that reads along a row by the format's own definition.
};

/// What the kinds for 8-bit units make of a problem.
MatmulProblem as_bytes(MatmulProblem problem);

class MatmulCounter {
 public:
  MatmulCounter(const MatmulProblem& problem, const Target& target);

  KernelCounts of(const RowsSchedule& schedule) const;
  KernelCounts of(const TiledSchedule& schedule) const;
  /// `of` in two steps, as many schedules differ only in the second: what a workgroup does in a
  /// trip, and then how the splits and the tiles are shared out.
  KernelCounts of_a_trip(const TiledSchedule& schedule) const;
  KernelCounts shared_out(KernelCounts trip, const TiledSchedule& schedule) const;

  const OperandFacts& b() const { return b_; }
  /// Whether any operand reaches its stages without passing through registers.
  bool copies(const TiledSchedule& schedule) const;

 private:
  struct Side;
  struct Part;
  Side activations(const TiledSchedule& schedule) const;
  Side weights(const TiledSchedule& schedule) const;
  uint32_t shared_bytes(const Part& part) const;
  uint32_t registers(const Part& part) const;
  double product_registers(const Part& part) const;
  void count_loads(const Part& part, KernelCounts& counts) const;
  void count_products(const Part& part, KernelCounts& counts) const;
  /// Those with work, in all the matrices.
  double row_tiles(uint32_t rows) const;
  bool can_copy(const OperandFacts& operand) const;
  void add_least(KernelCounts& counts) const;

  const MatmulProblem& problem_;
  const Target& target_;
  OperandFacts a_, b_;
  double rows_, matrices_;  ///< In all, and those that have any.
  double l2_bytes_;
};

}  // namespace heddle::ops
