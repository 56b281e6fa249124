// A graph's sizes as formulas of those that a call gives, and what the graph requires of them.
#pragma once

#include "heddle/export/export_plan.hpp"
#include "heddle/graph/detail/steps.hpp"

namespace heddle::detail::inline exporter {

class Dimensions {
 public:
  /// Adds the export's sizes, and the constraints of the graph's ops.
  Dimensions(ExportPlan& plan, StepGraph& graph);

  Formula operator()(const Dim& dim);
  /// Whether all sizes have bounds, and can be at them together.
  bool reach_their_bounds() const;

 private:
  Formula lowered(const Dim& dim);
  Formula product(Formula a, Formula b, const std::string& name);
  void require(const Dim& holds, const std::string& otherwise);
  /// Makes a constraint on one name a part of that size's range, if it can.
  bool narrow(const Dim& holds);
  void try_unstated(SizeChecks& checks) const;

  ExportPlan& plan_;
  Formulas& formulas_;
  Named<Formula> known_;
};

}  // namespace heddle::detail::inline exporter
