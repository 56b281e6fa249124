// What the tests of graphs and passes share.
#pragma once

#include <algorithm>
#include <cmath>

#include "heddle/graph/compiled_graph.hpp"
#include "heddle/graph/passes.hpp"
#include "heddle/ops/ops.hpp"
#include "testing/support.hpp"

namespace heddle::testing {

inline const Registry& ops() {
  static const Registry registry = builtin_ops();
  return registry;
}

/// The text as the printer lays it out.
inline std::string tidy(const std::string& text, const Registry& registry = ops()) {
  return to_text(parse_graph(text, registry), registry);
}

/// The graph after one pass. Also checks what the pass reports, that its result reads back, and
/// that a second run changes nothing.
inline std::string rewritten(const std::string& text, const std::string& pass,
                             const Registry& registry = ops()) {
  const PassManager manager(registry);
  Graph graph = parse_graph(text, registry);
  bool changed = false;
  for (const PassReport& report : manager.run(graph, {pass})) changed |= report.changed;
  const std::string after = to_text(graph, registry);
  CHECK(changed == (after != tidy(text, registry)));
  graph = parse_graph(after, registry);
  for (const PassReport& report : manager.run(graph, {pass})) {
    INFO(report.name);
    CHECK_FALSE(report.changed);
  }
  CHECK(to_text(graph, registry) == after);
  return after;
}

/// All that the pass says about what it left, a line each.
inline std::string explained(const std::string& text, const std::string& pass,
                             const Registry& registry = ops()) {
  Graph graph = parse_graph(text, registry);
  std::string lines;
  for (const PassReport& report : PassManager(registry).run(graph, {pass})) {
    for (const std::string& note : report.notes) lines += note + '\n';
  }
  return lines;
}

/// One call of a graph. An input that is not given is random, and must have no named dimension.
struct GraphRun {
  GraphRun(const Device& device, const std::string& text,
           const std::vector<std::string>& passes = {"default"}, Named<HostTensor> given = {},
           const Registry& registry = ops())
      : inputs(std::move(given)) {
    const Graph graph = parse_graph(text, registry);
    Constants constants(device);
    Named<Tensor> tensors;
    uint64_t seed = 0;
    for (const Graph::Input& input : graph.inputs) {
      ++seed;
      if (!inputs.contains(input.name))
        inputs.emplace(input.name, HostTensor::random(input.type, seed));
      if (input.kind == Graph::Kind::constant) {
        constants.add(input.name, inputs.at(input.name));
      } else {
        tensors.emplace(input.name, Tensor::upload(device, inputs.at(input.name)));
      }
    }
    const CompiledGraph compiled(constants, registry, graph, {.passes = passes});
    const BoundGraph bound = compiled.bind(tensors);
    device.submit(bound.commands).wait();
    for (const auto& [name, tensor] : bound.outputs)
      outputs[name] = tensor.download(device).values();
    dispatches = bound.commands.size();
    peak_bytes = bound.peak_bytes;
    constant_bytes = compiled.constant_bytes();
  }

  Named<HostTensor> inputs;
  Named<std::vector<double>> outputs;
  size_t dispatches = 0;
  uint64_t peak_bytes = 0, constant_bytes = 0;
};

/// Over all outputs, relative to the larger of 1 and the value. NaN if any is.
inline double largest_difference(const GraphRun& a, const GraphRun& b) {
  double largest = 0;
  for (const auto& [name, values] : a.outputs) {
    const std::vector<double>& others = b.outputs.at(name);
    REQUIRE(values.size() == others.size());
    for (size_t i = 0; i < values.size(); ++i) {
      const double difference =
          std::abs(values[i] - others[i]) / std::max(std::abs(others[i]), 1.0);
      if (std::isnan(difference)) return difference;
      largest = std::max(largest, difference);
    }
  }
  return largest;
}

}  // namespace heddle::testing
