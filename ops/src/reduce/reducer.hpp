// A reduction is the totals that it keeps of a row, or of a part of one, and what it makes of them.
#pragma once

#include "builtin.hpp"
#include "heddle/ops/rows.hpp"

namespace heddle::ops::reduce {

using Totals = std::vector<Expr>;

/// The totals of a row's parts.
struct Parts {
  Source all;  ///< [rows,parts,totals]
  const Schedule& schedule;

  /// One total of each part, as a row.
  RowPasses row_of(uint32_t total) const;
};

struct Reducer {
  Scalar type;  ///< That values are read as.
  Scalar total_type;
  uint32_t totals;
  std::function<Totals(const RowPasses& row)> measure;
  std::function<Totals(const Parts& parts)> merge;
  std::function<Expr(const Totals& totals)> result;
  std::function<Totals(Totals)> of_part = std::identity();
};

/// The op `math.NAME`. `element` checks `x`, and gives the output's.
OpEntry reduction_op(const std::string& name, const std::string& summary, std::string_view help,
                     Element (*element)(const OpCall&, Constraints&),
                     const std::function<Reducer(const OpCall&)>& reducer);
std::vector<Schedule> reduction_schedules(const OpCall& call, const Target& target);

}  // namespace heddle::ops::reduce
