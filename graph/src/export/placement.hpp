// One plan of where values lie, for all sizes.
#pragma once

#include <deque>

#include "run/plan.hpp"

namespace heddle::detail::inline graph {

/// A view stays one only if its offset and strides are the same at all sizes. The others become
/// copies.
struct Placement {
  /// `samples` has the largest sizes first.
  Placement(const Graph& graph, const Registry& registry, const std::deque<Sized>& samples);

  std::vector<Step> steps;  ///< None is `const`, so that their results are planned too.
  std::vector<bool> once;   ///< Those that were.
  Plan plan;                ///< At the largest sizes.
};

}  // namespace heddle::detail::inline graph
