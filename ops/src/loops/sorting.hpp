// A stable sort of the rows along an axis, for ops that give their own keys and use the order.
#pragma once

#include "heddle/registry/op.hpp"
#include "loops/order.hpp"

namespace heddle::ops {

struct SortedRows {
  using Emit = std::function<void(Expr row, Expr place, const Entry&)>;

  Shape shape;
  size_t axis;
  /// A u32 for each place of `shape`. The largest comes first.
  std::function<Source(Builder&)> keys;
  /// Rows are numbered as by `along`.
  std::function<Emit(Builder&)> output;
};

/// The last of them has that name.
std::vector<Program> merge_sort(const std::string& name, const SortedRows& rows,
                                const Schedule& schedule);
std::vector<Schedule> sort_schedules(const Dim& length, const Target& target);

}  // namespace heddle::ops
