#pragma once

#include "heddle/graph/graph.hpp"
#include "heddle/support/strings.hpp"

namespace heddle::detail::inline graph {

/// The version that a graph's file may state in a first line, `heddle 1`. With no such line it
/// is 1.
inline constexpr uint32_t kGraphTextVersion = 1;

/// Gives the arguments that go by position the names of the op's operands.
Named<Graph::Operand> name_operands(const OpEntry& op,
                                    const std::vector<GraphBuilder::Argument>& arguments);

}  // namespace heddle::detail::inline graph
