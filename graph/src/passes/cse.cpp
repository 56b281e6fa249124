#include <algorithm>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/scanner.hpp"
#include "passes/passes.hpp"

namespace heddle::detail::inline graph {
namespace {

/// The same for two nodes only if they give the same results.
std::string meaning_of(const Graph::Node& node, const OpCall& call, const StateOrder& order,
                       size_t index) {
  std::string key = fmt::format("{} {}", in_quotes(node.op), node.is_const);
  for (const auto& [name, operand] : node.operands) {
    key += fmt::format(" {}={}:{}:{}", name, operand.value, operand.number,
                       order.updates_before(operand.value, index));
  }
  for (const auto& [name, value] : call.attributes.all())
    key += fmt::format(" {}={}", name, in_quotes(value));
  return key;
}

bool merge_equal_nodes(Graph& graph, PassContext& context) {
  const auto& types = context.analysis<Types>();
  const auto& uses = context.analysis<Uses>();
  const auto& order = context.analysis<StateOrder>();
  std::unordered_map<std::string, size_t> first_with;
  std::unordered_map<std::string, std::string> replaced, output_names;
  std::vector<Graph::Node> kept;
  const auto is_output = [&](const std::string& value) {
    return uses[value].is_output || output_names.contains(value);
  };
  const auto both_outputs = [&](const Graph::Node& a, const Graph::Node& b) {
    return !std::ranges::equal(a.results, b.results, [&](const auto& x, const auto& y) {
      return !is_output(x) || !is_output(y);
    });
  };
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    Graph::Node& node = graph.nodes[i];
    for (auto& [name, operand] : node.operands) {
      if (replaced.contains(operand.value)) operand.value = replaced[operand.value];
    }
    // What is in a block may be there twice on purpose, to be computed where it is used.
    const bool is_free = node.block == 0 && !updates_in_place(node, *types.node(i).op);
    const size_t first =
        is_free
            ? first_with.try_emplace(meaning_of(node, types.node(i).call, order, i), kept.size())
                  .first->second
            : kept.size();
    if (first == kept.size() || both_outputs(kept[first], node)) {
      kept.push_back(std::move(node));
      continue;
    }
    for (size_t result = 0; result < node.results.size(); ++result) {
      const std::string& name = node.results[result];
      replaced[name] = kept[first].results[result];
      if (uses[name].is_output) output_names[replaced[name]] = name;
    }
  }
  graph.nodes = std::move(kept);
  rename_values(graph, output_names);
  return !replaced.empty();
}

}  // namespace

Pass cse_pass() { return {"cse", "Merges nodes that compute the same", merge_equal_nodes}; }

}  // namespace heddle::detail::inline graph
