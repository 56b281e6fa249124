// Inference and planning take numbers, not formulas. So an export asks them at many sizes, and
// fails unless its formulas agree with them at all of those.
#pragma once

#include <deque>

#include "export/dimensions.hpp"
#include "run/plan.hpp"

namespace heddle::detail::inline graph {

/// The graph at each of those sizes, the largest first. It also finds each size's least value.
std::deque<Sized> sample_sizes(ExportPlan& plan, const Dimensions& dimensions, const Graph& graph,
                               const Registry& registry, const Types& types);

}  // namespace heddle::detail::inline graph
