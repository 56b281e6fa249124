#include "heddle/conformance/detail/valid_indices.hpp"

#include <algorithm>

#include "heddle/graph/passes.hpp"

namespace heddle::detail::inline conformance {
namespace {

/// The input that a value is a view of, or nothing.
const std::string* input_behind(const std::string& value, const Graph& graph, const Types& types,
                                const Uses& uses) {
  const std::string* source = &value;
  for (size_t maker = 0; (maker = uses[*source].maker) != Uses::kNoNode;) {
    const Graph::Operand& operand = graph.nodes[maker].operands.begin()->second;
    if (!types.node(maker).op->view || operand.is_number()) return nullptr;
    source = &operand.value;
  }
  return source;
}

}  // namespace

Named<std::vector<double>> valid_indices(const OpEntry& op, const OpCall& call, uint64_t seed) {
  Named<std::vector<double>> all;
  for (const OperandSpec& operand : op.inputs) {
    if (operand.valid_indices && call.has(operand.name))
      all.emplace(operand.name, operand.valid_indices(call, seed));
  }
  return all;
}

Named<std::vector<double>> valid_indices(const Graph& graph, const Registry& registry,
                                         uint64_t seed) {
  const Types types(graph, registry);
  const Uses uses(graph, registry);
  Named<std::vector<double>> all;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const auto& [name, indices] : valid_indices(*types.node(i).op, types.node(i).call, seed)) {
      const Graph::Operand& operand = graph.nodes[i].operands.find(name)->second;
      const std::string* input =
          operand.is_number() ? nullptr : input_behind(operand.value, graph, types, uses);
      if (input == nullptr || indices.empty() || !is_index(types[*input].type.element.scalar()))
        continue;
      // Of several readers, the one with the least range suits all.
      std::vector<double>& data = all[*input];
      if (!data.empty() && std::ranges::max(data) <= std::ranges::max(indices)) continue;
      data.resize(types[*input].type.count());
      for (size_t place = 0; place < data.size(); ++place)
        data[place] = indices[place % indices.size()];
    }
  }
  return all;
}

}  // namespace heddle::detail::inline conformance
