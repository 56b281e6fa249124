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

/// An invocation's place, by the schedule's `threads` and `lanes`. Making one sets the launch
/// shape.
struct RowLanes {
  RowLanes(const Source& matrix, const Schedule& schedule);

  uint32_t lanes;
  Expr lane;
  Expr row;
  /// Lanes past the last row get an empty one, so that all of them reach the reductions.
  Expr length;
  Expr is_first_lane;  ///< True in one lane of each row.
};

/// Passes over a row. Each value is loaded by one lane only, and just once if the row has a
/// constant length and the lane's share is at most the schedule's `hold` values.
class RowPasses : public RowLanes {
 public:
  using VectorBody = std::function<void(Expr col, const std::vector<Expr>& values)>;

  RowPasses(const Source& matrix, const Schedule& schedule);

  /// Calls `body` on each of the lane's vectors, in order.
  void each_vector(const VectorBody& body) const;
  /// The row's sum of `term(value)`, in all its lanes.
  Expr sum(Scalar type, const std::function<Expr(Expr value)>& term) const;

  // These hold for any finite f32s, even if a sum on the way or their squares would overflow.
  Expr wide_sum() const { return sum_over({}); }
  Expr mean() const;
  /// 1 / √(the mean of `term(value)`² + `eps`).
  Expr inverse_root_mean_square(const std::function<Expr(Expr value)>& term, double eps) const;

 private:
  void add_up(const Var& total, const std::function<Expr(Expr)>& term) const;
  /// As `sum`, but the pass is made only for a row whose first sum was not finite.
  Expr sum_again(Expr first, const std::function<Expr(Expr)>& term) const;
  Expr sum_over(Expr divisor) const;
  Expr column(size_t iteration) const { return (lane + iteration * lanes) * width_; }

  Source matrix_;
  uint32_t width_;
  std::vector<Var> held_;
};

/// For `RowPasses` along an axis of the call's `x`.
std::vector<Schedule> row_schedules(const OpCall& call, size_t axis, const Target& target);

}  // namespace heddle
