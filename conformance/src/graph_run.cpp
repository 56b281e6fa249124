#include "heddle/conformance/detail/graph_run.hpp"

#include <unordered_set>

#include "heddle/graph/detail/size_checks.hpp"
#include "heddle/ir/detail/fail.hpp"

namespace heddle::detail::inline conformance {
namespace {

const HostTensor& given(const Graph::Input& input, const Named<HostTensor>& inputs) {
  const auto found = inputs.find(input.name);
  if (found == inputs.end()) reject("the input '{}' is not given", input.name);
  return found->second;
}

}  // namespace

void add_outputs(Graph& graph, const std::vector<std::string>& values) {
  std::unordered_set<std::string> present(graph.outputs.begin(), graph.outputs.end());
  for (const std::string& value : values) {
    if (present.insert(value).second) graph.outputs.push_back(value);
  }
}

Named<int64_t> sizes_of_inputs(const Graph& graph, const Named<HostTensor>& inputs,
                               bool only_constants) {
  Named<int64_t> sizes;
  for (const Graph::Input& input : graph.inputs) {
    if (!only_constants || input.kind == Graph::Kind::constant)
      match(input.name, input.type, given(input, inputs).type(), sizes);
  }
  return sizes;
}

Constants constants_of(const Device& device, const Graph& graph, const Named<HostTensor>& inputs) {
  Constants constants(device);
  for (const Graph::Input& input : graph.inputs) {
    if (input.kind == Graph::Kind::constant) constants.add(input.name, given(input, inputs));
  }
  return constants;
}

Named<Tensor> variables_of(const Device& device, const Graph& graph,
                           const Named<HostTensor>& inputs) {
  Named<Tensor> tensors;
  for (const Graph::Input& input : graph.inputs) {
    if (input.kind != Graph::Kind::constant)
      tensors.emplace(input.name, Tensor::upload(device, given(input, inputs)));
  }
  return tensors;
}

void Rewrite::run(const PassManager& manager, const std::string& step) {
  for (const PassReport& report : manager.run(result, {step})) {
    if (report.changed && !manager.find(report.name).keeps_results) meaning = result;
    reports.push_back(report);
  }
}

GraphRun::GraphRun(const Device& device, const Registry& registry, const Graph& graph,
                   const Named<HostTensor>& inputs)
    : compiled(constants_of(device, graph, inputs), registry, graph, {.passes = {"none"}}),
      tensors(variables_of(device, graph, inputs)),
      bound(compiled.bind(tensors)) {}

HostTensor GraphRun::download(const Device& device, const std::string& name) const {
  return (tensors.contains(name) ? tensors : bound.outputs).at(name).download(device);
}

}  // namespace heddle::detail::inline conformance
