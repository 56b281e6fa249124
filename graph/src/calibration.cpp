#include "heddle/graph/calibration.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/runtime/detail/json_file.hpp"
#include "passes/passes.hpp"
#include "passes/quantize_sites.hpp"

namespace heddle {
namespace {

using namespace detail;
using Json = nlohmann::json;

JsonFile file_at(const std::filesystem::path& path) { return {path, "calibration", 1}; }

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

void widen(ValueRange& range, double number) {
  if (std::isfinite(number))
    range = {std::min(range.min, float(number)), std::max(range.max, float(number))};
}

ValueRange parse_range(const std::string& name, const Json& entry) {
  const auto end = [&](const char* key) {
    if (!entry.contains(key) || !entry[key].is_number() ||
        std::abs(entry[key].get<double>()) > FLT_MAX)
      reject("the range of '{}' needs a '{}' that is a finite f32", name, key);
    return entry[key].get<float>();
  };
  const ValueRange range{end("min"), end("max")};
  if (range.min > range.max) reject("the range of '{}' has its min above its max", name);
  return range;
}

Calibration ranges_of(const Json& document) {
  if (!document.contains("ranges") || !document["ranges"].is_object())
    reject("it needs 'ranges', an object");
  Calibration ranges;
  for (const auto& [name, entry] : document["ranges"].items())
    merge_calibration(ranges, {{name, parse_range(name, entry)}});
  return ranges;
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
      for (const double number : tensor.download(device).values()) widen(range, number);
    }
  }
  return ranges;
}

void merge_calibration(Calibration& into, const Calibration& more) {
  for (const auto& [name, range] : more) {
    widen(into[name], range.min);
    widen(into[name], range.max);
  }
}

Calibration read_calibration(const std::filesystem::path& path) {
  Calibration ranges;
  file_at(path).read([&](const Json& document) { ranges = ranges_of(document); });
  return ranges;
}

Calibration add_calibration(const std::filesystem::path& path, const Calibration& more) {
  Calibration all;
  file_at(path).update([&](Json& document) {
    if (!document.is_null()) all = ranges_of(document);
    merge_calibration(all, more);
    document["ranges"] = Json::object();
    for (const auto& [name, range] : all)
      document["ranges"][name] = {{"min", range.min}, {"max", range.max}};
  });
  return all;
}

}  // namespace heddle
