#include "stored_values.hpp"

#include <algorithm>

#include "heddle/conformance/detail/graph_run.hpp"
#include "heddle/conformance/detail/poison.hpp"
#include "heddle/graph/detail/steps.hpp"

namespace heddle::detail::inline conformance {
namespace {

/// The graph up to the end of a step, with the outputs that it has by then.
Graph up_to(Graph graph, const Step& last, const Uses& uses) {
  graph.nodes.resize(last.first + last.count);
  std::erase_if(graph.outputs, [&](const std::string& output) {
    return uses[output].maker >= graph.nodes.size();
  });
  return graph;
}

/// Gives the outputs that are not state, and each state under its input's name.
Named<HostTensor> results_of(const Device& device, const GraphRun& call, const Types& types,
                             const std::vector<std::string>& poisoned) {
  for (const std::string& name : poisoned)
    fill_with(kPoisons[0], device, call.bound.outputs.at(name));
  device.submit(call.bound.commands).wait();
  Named<HostTensor> results;
  for (const auto& [name, tensor] : call.bound.outputs) {
    if (types[name].state.empty()) results.emplace(name, tensor.download(device));
  }
  for (const auto& [name, tensor] : call.tensors) {
    if (!types[name].state.empty()) results.emplace(name, tensor.download(device));
  }
  return results;
}

}  // namespace

StoredValues::StoredValues(const Device& device, const Registry& registry, const Graph& graph,
                           const Named<HostTensor>& inputs) {
  const Types types(graph, registry);
  const Uses uses(graph, registry);
  const auto run = [&](const Graph& part, const std::vector<std::string>& poisoned = {}) {
    return results_of(device, GraphRun(device, registry, part, inputs), types, poisoned);
  };
  as_planned = run(graph);

  const std::vector<Step> steps = launched_steps(graph, registry);
  std::vector<std::string> stored;
  std::vector<std::string> written;
  for (const Graph::Node& node : graph.nodes) {
    if (node.is_const) stored.insert(stored.end(), node.results.begin(), node.results.end());
  }
  for (const Step& step : steps) {
    for (const std::string& value : step.outputs) {
      stored.push_back(value);
      if (types[value].state.empty()) written.push_back(value);
      const std::span<const size_t> users = uses[value].users;
      if (!users.empty() && users[0] < step.first + step.count) used_unrounded.insert(value);
    }
  }
  Graph exposed = graph;
  add_outputs(exposed, stored);
  // A value that no kernel writes then differs from the first run's, wherever a sample looks.
  values = run(exposed, written);

  // A state shows only its last update, so an earlier one takes a run that stops there.
  std::unordered_set<std::string> updated_later;
  for (size_t i = steps.size(); i-- > 0;) {
    for (const std::string& value : steps[i].outputs) {
      const std::string& state = types[value].state;
      if (state.empty()) continue;
      values.emplace(value, updated_later.insert(state).second
                                ? values.at(state)
                                : run(up_to(exposed, steps[i], uses)).at(state));
    }
  }
}

}  // namespace heddle::detail::inline conformance
