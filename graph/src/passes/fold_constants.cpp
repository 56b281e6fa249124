#include "heddle/ir/detail/fail.hpp"
#include "passes/passes.hpp"

namespace heddle::detail::inline graph {
namespace {

bool mark_constant_nodes(Graph& graph, PassContext& context) {
  const auto& types = context.analysis<Types>();
  const auto& uses = context.analysis<Uses>();
  std::unordered_set<std::string> folded;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    Graph::Node& node = graph.nodes[i];
    const OpCall& call = types.node(i).call;
    bool is_constant = !node.is_const && node.block == 0 && !names_a_size(call.attributes);
    double largest = 0;
    for (const auto& [name, operand] : node.operands) {
      is_constant &=
          operand.is_number() || types[operand.value].is_const || folded.contains(operand.value);
      const double bytes = bytes_at_bounds(call.input(name));
      // What only this node reads is dropped once it has been joined.
      const bool is_replaced = types.node(i).op->joins_inputs ||
                               (!types.node(i).op->joined_by.empty() && !operand.is_number() &&
                                uses[operand.value].users.size() == 1);
      largest = is_replaced ? largest + bytes : std::max(largest, bytes);
    }
    if (!is_constant) continue;
    double made = 0;
    for (const TensorType& type : call.outputs) made += bytes_at_bounds(type);
    if (made > largest) {
      context.explain(fmt::format("'{}' is not folded: it would take {:.0f} bytes, not {:.0f}",
                                  node.results[0], made, largest));
      continue;
    }
    node.is_const = true;
    folded.insert(node.results.begin(), node.results.end());
  }
  return !folded.empty();
}

}  // namespace

Pass fold_constants_pass() {
  return {.name = "fold-constants",
          .summary = "Computes once what depends only on constants, unless that makes it larger",
          .run = mark_constant_nodes,
          .invalidates = {std::string(Types::kName)}};
}

}  // namespace heddle::detail::inline graph
