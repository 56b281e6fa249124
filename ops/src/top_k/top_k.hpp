// The steps of top-k: two ways to select a row's winners, and their sorting.
#pragma once

#include <functional>

#include "heddle/ops/rows.hpp"
#include "loops/order.hpp"

namespace heddle::ops::top_k {

/// What a group of lanes selects from: values of a row of `x`, or the keys of some of them.
struct Contenders {
  Source x;
  RowPasses row;
  std::function<Expr(Expr place)> column = std::identity();  ///< In `x`.
};

using Emit = std::function<void(Expr row, Expr place, const Entry& winner)>;

// These emit the first `k` contenders, or all if there are fewer.
/// In order. Contenders that tie must lie in the order of their columns.
void select_one_by_one(const Contenders& from, uint32_t k, const Emit& emit);
/// In no order. A whole workgroup shares the row.
void select_by_radix(const Contenders& from, uint32_t k, const Emit& emit);
/// The same in order, by way of workgroup memory. There must be `k` contenders.
void select_and_sort(const Contenders& from, uint32_t k, const Emit& emit);

}  // namespace heddle::ops::top_k
