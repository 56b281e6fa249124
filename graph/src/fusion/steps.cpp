#include <algorithm>

#include "fusion/fused_op.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"

namespace heddle::detail::inline graph {
namespace {

class StepMaker {
 public:
  StepMaker(const Graph& graph, const Types& types, const Uses& uses)
      : graph_(graph), types_(types), rules_(graph, types, uses) {}

  Step make(const std::vector<size_t>& run) {
    const Graph::Node& node = graph_.nodes[run[0]];
    Step step{.first = run[0], .count = run.size(), .is_const = node.is_const};
    const auto is_number = [](const auto& operand) { return operand.second.is_number(); };
    if (run.size() > 1 || std::ranges::any_of(node.operands, is_number)) {
      fuse(run.size() > 1 ? rules_.examine(run) : rules_.alone(run[0]), step);
      return step;
    }
    step.op = entry_of(run[0]);
    step.call = types_.node(run[0]).call;
    for (const auto& [name, operand] : node.operands) step.inputs[name] = operand.value;
    step.outputs = node.results;
    return step;
  }

 private:
  /// A copy, so that steps can outlive the registry.
  std::shared_ptr<const OpEntry> entry_of(size_t node) {
    std::shared_ptr<const OpEntry>& entry = entries_[types_.node(node).op];
    if (!entry) entry = std::make_shared<const OpEntry>(*types_.node(node).op);
    return entry;
  }

  void fuse(const Block& block, Step& step) {
    Fused fused;
    Named<std::string> local;
    // The number keeps it apart from other operands, and from the anchor's scratch.
    const auto name_for = [&](const std::string& value, const std::string& role) {
      const auto [entry, is_new] =
          local.try_emplace(value, fmt::format("{}{}", role, local.size()));
      if (is_new) fused.types[entry->second] = types_[value].type;
      return entry->second;
    };
    std::string key;
    for (const size_t index : block.nodes) {
      const auto& [op, call] = types_.node(index);
      if (index == block.anchor) fused.anchor = fused.nodes.size();
      Fused::Node& node = fused.nodes.emplace_back(
          Fused::Node{entry_of(index), call, graph_.nodes[index].operands});
      key += call_key(*op, call);
      for (auto& [name, operand] : node.operands) {
        if (!operand.is_number()) operand.value = name_for(operand.value, name + '.');
        key += fmt::format(" {}:{}", operand.value, operand.number);
      }
      const std::vector<std::string> outputs = op->outputs_for(call.attributes);
      for (size_t i = 0; i < outputs.size(); ++i) {
        const std::string& result = graph_.nodes[index].results[i];
        if (node.operands.contains(outputs[i])) local[result] = node.operands[outputs[i]].value;
        node.results.push_back(name_for(result, outputs[i] + '.'));
      }
    }
    for (const std::string& value : block.inputs)
      step.inputs[fused.inputs.emplace_back(local[value])] = value;
    for (const std::string& value : block.stored) fused.stored.push_back(local[value]);
    for (const std::string& value : block.apart) fused.apart.push_back(local[value]);
    for (const auto& [value, frame] : block.frames) fused.frames[local[value]] = local[frame];
    step.outputs = block.stored;
    step.call = fused_call(fused);
    std::shared_ptr<const OpEntry>& op = fused_ops_[key + " -> " + join(fused.stored)];
    if (!op)
      op = std::make_shared<const OpEntry>(
          fused_op(std::make_shared<const Fused>(std::move(fused))));
    step.op = op;
  }

  const Graph& graph_;
  const Types& types_;
  BlockRules rules_;
  std::unordered_map<const OpEntry*, std::shared_ptr<const OpEntry>> entries_;
  std::unordered_map<std::string, std::shared_ptr<const OpEntry>> fused_ops_;
};

}  // namespace

std::vector<Step> steps_of(const Graph& graph, const Types& types, const Uses& uses) {
  check_blocks(graph, types, uses);
  StepMaker maker(graph, types, uses);
  std::vector<Step> steps;
  for (const std::vector<size_t>& run : runs_of(graph)) steps.push_back(maker.make(run));
  return steps;
}

}  // namespace heddle::detail::inline graph
