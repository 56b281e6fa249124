// A graph's dimensions, and the planes of its values, as formulas of the sizes that a call gives.
#pragma once

#include "heddle/graph/detail/export_plan.hpp"
#include "heddle/graph/passes.hpp"

namespace heddle::detail::inline graph {

class Dimensions {
 public:
  struct PlaneSize {
    Scalar type;
    std::vector<Formula> shape;
    Formula bytes;
  };

  /// Adds the plan's sizes, and what the types of the graph's values require of them.
  Dimensions(ExportPlan& plan, const Graph& graph, const Types& types);

  /// Each named dimension, given or derived.
  const Named<Formula>& named() const { return named_; }
  /// The formulas' side of `contiguous_planes`.
  const std::vector<PlaneSize>& planes(const std::string& value) const { return planes_.at(value); }
  /// A multiple of what the sizes must be multiples of.
  int64_t granule() const { return granule_; }

 private:
  Formula lowered(const Dim& dim);

  Formula of(const Dim& dim);
  /// These two add the requirement that the result is exact.
  Formula product(Formula a, Formula b, const std::string& otherwise);
  Formula quotient(Formula a, int64_t divisor, const std::string& otherwise);
  void add_value(const std::string& value, const TensorType& type);

  ExportPlan& plan_;
  Formulas& formulas_;
  Named<Formula> named_;
  Named<std::vector<PlaneSize>> planes_;
  int64_t granule_ = 1;
};

}  // namespace heddle::detail::inline graph
