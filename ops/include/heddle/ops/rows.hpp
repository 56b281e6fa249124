// Kernels that give each row of a matrix to a group of lanes: softmax, norms, reductions, top-k.
#pragma once

#include <algorithm>

#include "heddle/registry/op.hpp"

namespace heddle {

/// The tensor with `axis` last, as a matrix.
template <class Tensor>
Tensor along(const Tensor& tensor, size_t axis) {
  if (axis + 1 == tensor.shape().size()) return tensor.rows();
  const auto place = std::ptrdiff_t(axis);
  Extents shape = tensor.shape();
  std::rotate(shape.begin() + place, shape.begin() + place + 1, shape.end());
  const IndexMap map = [place](Coords at) {
    std::rotate(at.begin() + place, at.end() - 1, at.end());
    return at;
  };
  return tensor.view(shape, map, false).rows();
}

/// The length of the parts that rows are split into. The last ones may be shorter, or empty.
Extent part_length(const Source& matrix, uint32_t splits);

/// An invocation's place, by the schedule's `threads` and `lanes`. Making one sets the launch
/// shape. With `splits`, a group of lanes has only one part of a row, and takes that for the row.
struct RowLanes {
  RowLanes(const Source& matrix, const Schedule& schedule, uint32_t splits = 1);

  uint32_t lanes;
  Expr lane;
  Expr row;
  Expr split;  ///< Which part it is.
  Expr start;  ///< The part's first column.
  /// Where the part ends. Lanes past the last row get 0, so that all of them reach the reductions.
  Expr length;
  Expr is_first_lane;  ///< True in one lane of each part.
};

/// Of some value that each of `lanes` neighbouring invocations has.
struct LaneSums {
  /// `lane` counts within those. It adds in a fixed order, by any associative `add`.
  LaneSums(Expr value, Expr lane, uint32_t lanes,
           const std::function<Expr(Expr, Expr)>& add = std::plus<Expr>(), Expr zero = 0);

  Expr before;  ///< The sum over the lanes before this one.
  Expr all;
};

/// A sum of f32s that may have overflowed on the way.
struct WideSum {
  Expr plain;
  Expr again;  ///< If `plain` is not finite, the sum over 2³².

  /// The sum over 2³², whatever `plain` is. These add up to the `again` of a sum of sums.
  Expr shrunk() const;
  /// The sum, divided by `divisor` if that is given.
  Expr value(Expr divisor = {}) const;
};

/// Passes over a row. Each value is loaded by one lane only, and just once if the row has a
/// constant length and the lane's share is at most the schedule's `hold` values.
class RowPasses : public RowLanes {
 public:
  using VectorBody = std::function<void(Expr col, const std::vector<Expr>& values)>;

  RowPasses(const Source& matrix, const Schedule& schedule, uint32_t splits = 1);

  /// Calls `body` on each of the lane's vectors, in order.
  void each_vector(const VectorBody& body) const;
  /// The row's sum of `term(value)`, in all its lanes.
  Expr sum(Scalar type, const std::function<Expr(Expr value)>& term) const;

  // These hold for any finite f32s, even if a sum on the way or their squares would overflow.
  WideSum both_sums() const;
  Expr wide_sum() const { return both_sums().value(); }
  Expr mean() const;
  /// 1 / √(the mean of `term(value)`² + `eps`).
  Expr inverse_root_mean_square(const std::function<Expr(Expr value)>& term, double eps) const;

 private:
  void add_up(const Var& total, const std::function<Expr(Expr)>& term) const;
  /// As `sum`, but the pass is made only for a row whose first sum was not finite.
  Expr sum_again(Expr first, const std::function<Expr(Expr)>& term) const;
  Expr column(size_t iteration) const { return start + (lane + iteration * lanes) * width_; }

  Source matrix_;
  uint32_t width_;
  std::vector<Var> held_;
};

/// For `RowPasses` along an axis of the call's `x`.
std::vector<Schedule> row_schedules(const OpCall& call, size_t axis, const Target& target);

}  // namespace heddle
