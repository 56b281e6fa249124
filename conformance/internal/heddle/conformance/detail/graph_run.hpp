// Taking a graph through its passes and onto a device, as `check_graph` and the command both do.
#pragma once

#include <string>
#include <vector>

#include "heddle/graph/compiled_graph.hpp"
#include "heddle/graph/passes.hpp"

namespace heddle::detail::inline conformance {

struct Rewrite {
  explicit Rewrite(const Graph& written) : meaning(written), result(written) {}
  /// One step of `PassManager::run`.
  void run(const PassManager& manager, const std::string& step);

  Graph meaning;  ///< After the last pass that changed the results.
  Graph result;
  std::vector<PassReport> reports;
};

/// Makes outputs of those of these values that are not yet.
void add_outputs(Graph& graph, const std::vector<std::string>& values);

/// The values of the named dimensions of a graph's inputs, or only of its `const` ones.
Named<int64_t> sizes_of_inputs(const Graph& graph, const Named<HostTensor>& inputs,
                               bool only_constants = false);

Constants constants_of(const Device& device, const Graph& graph, const Named<HostTensor>& inputs);
/// Uploads the plain and the `state` inputs.
Named<Tensor> variables_of(const Device& device, const Graph& graph,
                           const Named<HostTensor>& inputs);

/// A graph compiled as it stands, and bound to copies of the host's tensors.
struct GraphRun {
  GraphRun(const Device& device, const Registry& registry, const Graph& graph,
           const Named<HostTensor>& inputs);

  /// What an output, a plain input or a `state` input holds now.
  HostTensor download(const Device& device, const std::string& name) const;

  CompiledGraph compiled;
  Named<Tensor> tensors;  ///< The plain and the `state` inputs.
  BoundGraph bound;
};

}  // namespace heddle::detail::inline conformance
