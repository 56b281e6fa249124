// An op's kernels for each of its size classes, and the formula that chooses among them.
#pragma once

#include "heddle/graph/detail/export_plan.hpp"
#include "heddle/graph/detail/steps.hpp"
#include "operands.hpp"

namespace heddle::detail::inline graph {

class Variants {
 public:
  struct Call {
    size_t kernel;
    Program canonical;
    std::vector<Formula> params;
  };

  /// The size classes that have one schedule.
  struct Variant {
    std::string schedule;
    std::vector<Call> calls = {};
    /// Each storage buffer's bytes, and the most that they are at the top of a class.
    Named<Formula> bytes = {};
    Named<uint64_t> most_bytes = {};
  };

  /// Adds the kernels that the plan lacks. `dims` has each named dimension.
  Variants(ExportPlan& plan, const Step& step, const Layouts& layouts, const Named<Formula>& dims,
           const Target& target, const std::optional<Schedule>& wanted);

  std::vector<Variant> all;
  Formula choice;  ///< An index into `all`.
};

}  // namespace heddle::detail::inline graph
