// A graph as the ops that run: one for each fused block, and one for each other node.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "heddle/graph/passes.hpp"

namespace heddle::detail::inline graph {

struct Step {
  size_t first = 0, count = 1;        ///< Its nodes.
  std::shared_ptr<const OpEntry> op;  ///< Steps that differ only in their values' names share one.
  OpCall call;
  Named<std::string> inputs;         ///< The value that each operand takes.
  std::vector<std::string> outputs;  ///< The values that it stores.
  bool is_const = false;
  bool is_strided = false;  ///< An operand has gaps or an offset. Only `launched_steps` can tell.
};

std::vector<Step> steps_of(const Graph& graph, const Registry& registry);

/// What the op's `view` gives, if that can stand for its output: `dtype` changes nothing, and rows
/// have no gaps.
std::optional<DimView> view_through(const OpEntry& op, const OpCall& call, const DimView& x);

/// Gives these names their values, in the inputs' types and in attributes.
Graph with_sizes(Graph graph, const Registry& registry, const Named<int64_t>& sizes);
/// The value of every named dimension, those that ops derive too, from those of the inputs' names.
Named<int64_t> all_sizes(const Graph& graph, const Registry& registry, Named<int64_t> sizes);
/// The steps that a call launches on contiguous inputs: neither `const` ones nor views. Those whose
/// sizes are not all given are judged at their bounds.
std::vector<Step> launched_steps(const Graph& graph, const Registry& registry,
                                 const Named<int64_t>& sizes);

/// Whether the text of a `.hd` file holds a graph, and not a program.
bool is_graph_text(std::string_view text);

}  // namespace heddle::detail::inline graph
