// What scans, products and scatters fold their values by.
#pragma once

#include "heddle/ops/rows.hpp"

namespace heddle::ops {

/// It works on totals, which for a product of floats have more range than the values.
struct Monoid {
  /// `name` is add, mul, min or max. Values are of `type`: f32, i32, u32 or i64.
  static Monoid of(std::string_view name, Scalar type);

  Expr start(Builder& builder) const { return builder.constant(total_type, identity); }
  /// Of all the lanes' totals, or those before each.
  LaneSums across(Expr total, const RowLanes& row) const;
  /// The total of `total(value)` over a row, in all its lanes.
  Expr fold(const RowPasses& row, const std::function<Expr(Expr)>& total = std::identity()) const;

  Scalar type, total_type;
  Expr identity;
  std::function<Expr(Expr, Expr)> combine;
  std::function<Expr(Expr value)> total_of = std::identity();
  std::function<Expr(Expr total)> value_of = std::identity();
};

}  // namespace heddle::ops
