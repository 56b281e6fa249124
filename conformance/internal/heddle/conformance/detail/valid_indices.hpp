// Data for the inputs that ops read as indices or lengths, in place of random numbers.
#pragma once

#include "heddle/graph/graph.hpp"

namespace heddle::detail::inline conformance {

/// For each operand of the call that has a rule. The call has no named dimension.
Named<std::vector<double>> valid_indices(const OpEntry& op, const OpCall& call, uint64_t seed);
/// For each i32 input that reaches such an operand, as it is or through views. The graph has no
/// named dimension.
Named<std::vector<double>> valid_indices(const Graph& graph, const Registry& registry,
                                         uint64_t seed);

}  // namespace heddle::detail::inline conformance
