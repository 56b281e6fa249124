#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "heddle/graph/detail/plan.hpp"

namespace heddle::detail::inline graph {
namespace {

SizeChecks checks_of(const Graph& graph, const Types& types) {
  SizeChecks checks;
  std::unordered_set<const Types::Call*> seen;
  std::unordered_map<const OpEntry*, std::shared_ptr<const OpEntry>> copies;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Types::Call& node = types.node(i);
    if (!seen.insert(&node).second) continue;
    std::shared_ptr<const OpEntry>& op = copies[node.op];
    if (!op) op = std::make_shared<const OpEntry>(*node.op);
    checks.add(op, node.call, "at '" + graph.nodes[i].results.back() + "': ");
  }
  return checks;
}

/// A kernel gets 64-bit indices by its operands' sizes, which say nothing of the values between.
std::vector<Constraint> limits_inside(const Step& step, const Graph& graph, const Types& types) {
  std::vector<Constraint> limits;
  for (const Graph::Node& node : std::span(graph.nodes).subspan(step.first, step.count)) {
    for (const std::string& value : node.results) {
      const TensorType& type = types[value].type;
      if (!type.has_names() || std::ranges::count(step.outputs, value) != 0) continue;
      limits.push_back({at_most(product(type.shape), UINT32_MAX),
                        fmt::format("'{}' is {}, and a value with named sizes that is fused away "
                                    "holds less than 2^32 values",
                                    value, to_string(type))});
    }
  }
  std::erase_if(limits, [](const Constraint& limit) { return limit.condition.always(); });
  return limits;
}

}  // namespace

StepGraph StepGraph::of(const Graph& graph, const Registry& registry) {
  const Types types(graph, registry);
  StepGraph made{"graph " + graph.name, graph.inputs, steps_of(graph, types, Uses(graph, registry)),
                 graph.outputs, checks_of(graph, types)};
  for (Graph::Input& input : made.inputs) input.type = types[input.name].type;
  std::unordered_set<const OpEntry*> seen;
  for (const Step& step : made.steps) {
    if (step.count > 1 && seen.insert(step.op.get()).second)
      made.checks.add_limits(step.op, limits_inside(step, graph, types));
  }
  return made;
}

StepGraph StepGraph::of(std::shared_ptr<const OpEntry> op, OpCall call) {
  StepGraph made{.name = op->id, .outputs = op->outputs_for(call.attributes), .is_op = true};
  Step step{.op = std::move(op), .call = std::move(call), .outputs = made.outputs};
  for (const auto& [name, type] : step.call.inputs) {
    const bool is_updated = std::ranges::count(made.outputs, name) != 0;
    made.inputs.push_back({name, type, is_updated ? Graph::Kind::state : Graph::Kind::input});
    step.inputs[name] = name;
  }
  made.steps.push_back(std::move(step));
  return made;
}

StepGraph StepGraph::take_const_steps() {
  std::unordered_set<std::string> needed(outputs.begin(), outputs.end());
  for (const Step& step : steps) {
    for (const auto& [operand, value] : step.inputs) {
      if (!step.is_const) needed.insert(value);
    }
  }
  StepGraph taken{.name = name};
  std::ranges::copy_if(inputs, std::back_inserter(taken.inputs), [](const Graph::Input& input) {
    return input.kind == Graph::Kind::constant;
  });
  std::ranges::copy_if(steps, std::back_inserter(taken.steps), &Step::is_const);
  std::erase_if(steps, [](const Step& step) { return step.is_const; });
  for (const Step& step : taken.steps) {
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      if (!needed.contains(step.outputs[i])) continue;
      taken.outputs.push_back(step.outputs[i]);
      inputs.push_back({step.outputs[i], step.call.outputs[i], Graph::Kind::constant});
    }
  }
  return taken;
}

std::vector<Step> launched_steps(const Graph& graph, const Registry& registry) {
  StepGraph all = StepGraph::of(graph, registry);
  all.take_const_steps();
  const Plan plan(all);
  std::vector<Step> launched;
  for (const Plan::Launch& launch : plan.launches)
    launched.emplace_back(all.steps[launch.step]).is_strided =
        !plan.tasks[launch.task].layouts.empty();
  return launched;
}

Graph with_sizes(Graph graph, const Registry& registry, const Named<int64_t>& sizes) {
  if (sizes.empty()) return graph;
  const Types types(graph, registry);
  for (Graph::Input& input : graph.inputs) input.type = with_sizes(input.type, sizes);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    Attributes& attributes = graph.nodes[i].attributes;
    attributes.dims = types.node(i).call.attributes.dims;
    attributes = types.node(i).op->with_sizes(attributes, sizes);
  }
  return graph;
}

Named<int64_t> all_sizes(const Graph& graph, const Registry& registry, Named<int64_t> sizes) {
  checks_of(graph, Types(graph, registry)).check(sizes);
  return sizes;
}

}  // namespace heddle::detail::inline graph
