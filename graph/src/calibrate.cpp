// Runs a graph to find the ranges of its activations.
#include <algorithm>
#include <cmath>

#include "heddle/graph/calibration.hpp"
#include "passes/passes.hpp"
#include "passes/quantize_sites.hpp"

namespace heddle {
namespace {

using namespace detail;

/// Makes the activations the graph's only outputs. Gives the value that each output stands for.
Named<std::string> expose_activations(Graph& graph, const Registry& registry) {
  const Types types(graph, registry);
  const QuantizeSites sites(graph, types, Uses(graph, registry));
  FreshNames fresh(graph);
  Named<std::string> watched;
  std::vector<Graph::Node> nodes;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const QuantizeSites::Site& site : sites.of_node(i)) {
      if (site.is_weight || !site.obstacle.empty() || sites[site.value].is_constant) continue;
      std::string output = site.value;
      // State may be written again before the graph ends.
      if (!types[site.value].state.empty()) {
        output = fresh(site.value + ".copy");
        nodes.push_back({{output}, "math.cast", {{"x", {site.value}}}, {{"dtype", "f32"}}});
      }
      watched.emplace(output, site.value);
    }
    nodes.push_back(std::move(graph.nodes[i]));
    nodes.back().block = 0;
  }
  graph.nodes = std::move(nodes);
  graph.outputs.clear();
  for (const auto& entry : watched) graph.outputs.push_back(entry.first);
  return watched;
}

}  // namespace

Calibration calibrate(const Device& device, const Constants& constants, const Registry& registry,
                      Graph graph, const std::vector<Named<Tensor>>& samples) {
  const Named<std::string> watched = expose_activations(graph, registry);
  Calibration ranges;
  if (watched.empty()) return ranges;
  const CompiledGraph compiled(constants, registry, std::move(graph));
  for (const Named<Tensor>& inputs : samples) {
    for (const auto& [output, tensor] : compiled(inputs)) {
      ValueRange& range = ranges[watched.at(output)];
      for (const double number : tensor.download(device).values()) {
        if (std::isfinite(number))
          range = {std::min(range.min, float(number)), std::max(range.max, float(number))};
      }
    }
  }
  return ranges;
}

}  // namespace heddle
