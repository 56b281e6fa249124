// What the tests that check graphs share.
#pragma once

#include "heddle/conformance/check_graph.hpp"
#include "heddle/conformance/conformance.hpp"
#include "heddle/conformance/detail/graph_run.hpp"
#include "heddle/ops/ops.hpp"
#include "testing/support.hpp"

namespace heddle::testing {

inline const Registry& builtins() {
  static const Registry registry = builtin_ops();
  return registry;
}

/// A graph and its inputs. Those with no data are random, and `m` is 3.
struct Sample {
  explicit Sample(const std::string& text, const Named<CaseData>& data = {},
                  const Registry& ops = builtins())
      : registry(ops), graph(parse_graph(text, ops)) {
    for (const Graph::Input& input : graph.inputs) {
      const CaseData given = data.contains(input.name) ? data.at(input.name) : CaseData();
      inputs.emplace(input.name, make_input(input.name, input.type, given, {{"m", 3}}, 0));
    }
  }

  Graph after(const Device& device, const std::string& pass) const {
    Graph result = graph;
    PassManager(registry, device.target()).run(result, {pass});
    return result;
  }

  BoundGraph bind(const Device& device, const std::string& pass) const {
    return detail::GraphRun(device, registry, after(device, pass), inputs).bound;
  }

  GraphCheck check(const Device& device, const std::string& pass = "default") const {
    return check_graph(device, registry, graph, inputs, {pass});
  }

  /// Also checks that passing says something.
  GraphCheck passes(const Device& device, const std::string& pass = "default") const {
    GraphCheck result = check(device, pass);
    INFO(to_text(after(device, pass), registry));
    CAPTURE(result.failure, result.inconclusive, result.indistinct);
    CHECK(result.passed());
    CHECK(result.compared > 0);
    CHECK(result.indistinct.empty());
    return result;
  }

  const Registry& registry;
  Graph graph;
  Named<HostTensor> inputs;
};

}  // namespace heddle::testing
