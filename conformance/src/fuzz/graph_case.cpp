// A random graph, with and without passes, against the host references of its ops.
#include <algorithm>

#include "fuzz_case.hpp"
#include "generators.hpp"
#include "heddle/conformance/check_graph.hpp"
#include "heddle/conformance/conformance.hpp"
#include "heddle/conformance/detail/graph_run.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"

namespace heddle::detail::inline conformance {
namespace {

/// Drops a node, and the outputs that it made. Its operands become outputs, to stay in the test.
Sample without_node(Sample sample, size_t index) {
  Graph& graph = sample.graph;
  const Graph::Node node = graph.nodes[index];
  graph.nodes.erase(graph.nodes.begin() + ptrdiff_t(index));
  const auto is_result = [&](const std::string& value) {
    return std::ranges::count(node.results, value) != 0;
  };
  if (std::erase_if(graph.outputs, is_result) == 0) return sample;
  for (const auto& [name, operand] : node.operands) {
    if (!operand.is_number() && std::ranges::count(graph.outputs, operand.value) == 0 &&
        std::ranges::count(graph.inputs, operand.value, &Graph::Input::name) == 0)
      graph.outputs.push_back(operand.value);
  }
  return sample;
}

/// Its one setting is `passes`, with spaces between them. By default they are `default`.
class GraphCase final : public FuzzCase {
 public:
  GraphCase(const Registry& registry, Sample sample, uint64_t seed)
      : registry_(registry), sample_(std::move(sample)), seed_(seed) {}

  std::string subject() const override { return "graph"; }

  std::string run(const Device& device) override {
    const Graph graph = sample_.declared();
    Named<HostTensor> inputs;
    for (const Graph::Input& input : graph.inputs) {
      inputs.emplace(input.name, make_input(input.name, input.type, sample_.filling_of(input),
                                            sample_.sizes(), seed_));
    }
    const GraphCheck plain = check_graph(device, registry_, graph, graph, inputs);
    if (!plain.failure.empty()) return "with no pass, " + plain.failure;

    const PassManager manager(registry_, device.target());
    const std::string passes =
        sample_.settings.has("passes") ? sample_.settings.text("passes") : "default";
    Rewrite rewrite(graph);
    for (const std::string_view step : split(passes, ' ')) {
      rewrite.run(manager, std::string(step));
      Graph again = parse_graph(to_text(rewrite.result, registry_), registry_);
      for (const PassReport& report : manager.run(again, {std::string(step)})) {
        if (report.changed) return fmt::format("{} changes the result of {}", report.name, step);
      }
    }
    if (std::ranges::none_of(rewrite.reports, &PassReport::changed)) return failure_or_skip(plain);
    return failure_or_skip(check_graph(device, registry_, rewrite.meaning, rewrite.result, inputs));
  }

  void shrink(const Offer& offer) const override {
    const TakeSample take = [&](Sample smaller) {
      smaller.drop_unused_inputs();
      return !smaller.graph.outputs.empty() && smaller.is_valid(registry_) &&
             offer(std::make_unique<GraphCase>(registry_, std::move(smaller), seed_));
    };
    if (!offer_fewer_nodes(take) && !offer_fewer_outputs(take)) offer_simpler(sample_, take);
  }

  std::string text() const override { return to_text(sample_, registry_); }

 private:
  /// From the last: a node goes, or inputs take the place of its results.
  bool offer_fewer_nodes(const TakeSample& take) const {
    const Types types(sample_.concrete(registry_), registry_);
    for (size_t i = sample_.graph.nodes.size(); i-- > 0;) {
      Sample smaller = without_node(sample_, i);
      if (!smaller.is_valid(registry_)) {
        for (const std::string& result : sample_.graph.nodes[i].results)
          smaller.graph.inputs.push_back({result, types[result].type});
      }
      if (take(std::move(smaller))) return true;
    }
    return false;
  }

  bool offer_fewer_outputs(const TakeSample& take) const {
    return std::ranges::any_of(sample_.graph.outputs, [&](const std::string& output) {
      Sample smaller = sample_;
      std::erase(smaller.graph.outputs, output);
      return take(std::move(smaller));
    });
  }

  const Registry& registry_;
  Sample sample_;
  uint64_t seed_;
};

std::string random_passes(Random& random) {
  std::string passes;
  if (random.one_in(8)) {
    passes = random.pick({"quantize ", "quantize:target=int4 ", "quantize:target=fp8e4m3 ",
                          "quantize:weights_only "});
  }
  if (!random.one_in(4)) passes += "flash-attention:threshold=0 ";
  if (!random.one_in(6)) return passes + "default";
  for (int i = 0; i < 3; ++i) {
    passes += random.pick({"cse ", "dce ", "fold-constants ", "fuse-linears ",
                           "fuse-dequantize-matmul ", "fuse-elementwise "});
  }
  return std::string(trim(passes));
}

}  // namespace

std::unique_ptr<FuzzCase> random_graph(const Registry& registry, uint64_t seed) {
  Random random(seed);
  Sample sample = generate_graph(registry, random);
  sample.settings.set("passes", random_passes(random));
  return std::make_unique<GraphCase>(registry, std::move(sample), seed);
}

std::unique_ptr<FuzzCase> saved_graph(const Registry& registry, std::string_view text,
                                      std::string_view source_name, uint64_t seed) {
  return std::make_unique<GraphCase>(registry, parse_sample(text, registry, source_name), seed);
}

}  // namespace heddle::detail::inline conformance
