// Times what graphs cost the host, in CPU time. docs/benchmarks.md has the method.
// usage: heddle_bench_graphs [DEVICE [SIZE]], where SIZE is that of the smaller graphs.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <functional>

#include "heddle/graph/compiled_graph.hpp"
#include "heddle/graph/passes.hpp"
#include "heddle/ops/ops.hpp"

namespace {

using namespace heddle;
using Value = GraphBuilder::Value;

double cpu_ms(const std::function<void()>& action) {
  const std::clock_t start = std::clock();
  action();
  return 1000.0 * double(std::clock() - start) / CLOCKS_PER_SEC;
}

double median(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

/// A tensor of zeros for each input that a call takes, with each name at `size`.
Named<Tensor> inputs_of(const Device& device, const Graph& graph, int64_t size) {
  Named<Tensor> inputs;
  for (Graph::Input input : graph.inputs) {
    if (input.kind == Graph::Kind::constant) continue;
    for (Dim& dim : input.type.shape) dim = dim.is_named() ? size : dim.size;
    const std::vector<double> zeros(input.type.count());
    inputs.emplace(input.name, Tensor::upload(device, HostTensor::from_values(input.type, zeros)));
  }
  return inputs;
}

/// The layers of a Llama, 1024 wide. They share their weights' memory, which binding never reads.
Graph llama(const Device& device, const Registry& registry, Constants& constants, int layers) {
  GraphBuilder g(registry, "llama");
  Value x = g.input("x", "f32[n<=512,1024]");
  const Value positions = g.input("positions", "i32[n]"), slots = g.input("slots", "i32[n]");
  const Value table = g.input("table", "i32[1,32]"), lengths = g.input("lengths", "i32[1]");
  const Value starts = g.input("starts", "i32[2]");
  Named<Tensor> memory;
  int count = 0;
  const auto weight = [&](const std::string& type) {
    if (!memory.contains(type)) memory.emplace(type, Tensor::allocate(device, parse_type(type)));
    const std::string name = fmt::format("w{}", count++);
    constants.add(name, memory.at(type));
    return g.input(name, type, Graph::Kind::constant);
  };
  const auto linear = [&](const Value& from, int64_t width) {
    return g.call("nn.linear",
                  {from, weight(fmt::format("q4_k[{},{}]", width, from.type.dim(1).size))});
  };
  const auto heads = [&](const Value& from, int64_t number) {
    return g.call("tensor.reshape", {linear(from, 64 * number)},
                  {{"shape", fmt::format("nx{}x64", number)}});
  };
  const auto cached = [&](const Value& rows) {
    const Value cache = g.input(fmt::format("c{}", count++), "f16[32,16,2,64]", Graph::Kind::state);
    return g.call("nn.cache_write", {cache, rows, slots});
  };
  for (int layer = 0; layer < layers; ++layer) {
    Value h = g.call("nn.rms_norm", {x, weight("f32[1024]")});
    const Value q = heads(h, 16), k = heads(h, 2), v = heads(h, 2);
    const Value mixed =
        g.call("nn.paged_attention",
               {g.call("nn.rope", {q, positions}), cached(g.call("nn.rope", {k, positions})),
                cached(v), table, lengths, starts},
               {{"causal", "bottom_right"}});
    const Value flat = g.call("tensor.reshape", {mixed}, {{"shape", "nx1024"}});
    x = g.call("math.add", {x, linear(flat, 1024)});
    h = g.call("nn.rms_norm", {x, weight("f32[1024]")});
    h = g.call("math.mul", {g.call("math.silu", {linear(h, 2816)}), linear(h, 2816)});
    x = g.call("math.add", {x, linear(h, 1024)});
  }
  return g.finish({x});
}

void time_binding(const Device& device, const Registry& registry, int layers) {
  Constants constants(device);
  const Graph graph = llama(device, registry, constants, layers);
  const CompiledGraph compiled(constants, registry, graph);
  const Named<Tensor> longest = inputs_of(device, graph, 512);
  const Tensor y = Tensor::allocate(device, longest.at("x").type());
  std::vector<double> times;
  size_t launches = 0;
  for (int64_t tokens = 1; tokens <= 512; tokens += 3) {
    Named<Tensor> inputs = longest;
    for (const char* name : {"x", "positions", "slots"})
      inputs.at(name) = longest.at(name).slice(0, 0, tokens);
    const Named<Tensor> outputs = {{graph.outputs[0], y.slice(0, 0, tokens)}};
    times.push_back(cpu_ms([&] { launches = compiled.bind(inputs, outputs).commands.size(); }));
  }
  fmt::print(
      "Binding {} layers ({} launches) to a new token count: {:.2f} ms, and at most {:.2f}\n\n",
      layers, launches, median(times), std::ranges::max(times));
}

Graph chain_of_nodes(const Registry& registry, int count) {
  GraphBuilder g(registry, "nodes");
  const Value x = g.input("x", "f32[n<=4,8]");
  Value y = x;
  for (int i = 0; i < count; i += 2) y = g.call("nn.softmax", {g.call("math.add", {y, x})});
  return g.finish({y});
}

Graph many_states(const Registry& registry, int count) {
  GraphBuilder g(registry, "states");
  const Value x = g.input("x", "f32[n<=4,1,8]"), slots = g.input("slots", "i32[n]");
  for (int i = 0; i < count; ++i) {
    const Value cache = g.input(fmt::format("c{}", i), "f32[1,4,1,8]", Graph::Kind::state);
    g.call("nn.cache_write", {cache, x, slots});
  }
  return g.finish({});
}

/// Of the passes, of compiling, and of one call.
std::array<double, 3> time_stages(const Device& device, const Registry& registry, Graph graph) {
  const Named<Tensor> inputs = inputs_of(device, graph, 1);
  std::optional<CompiledGraph> compiled;
  return {cpu_ms([&] { PassManager(registry, device.target()).run(graph); }),
          cpu_ms([&] { compiled.emplace(device, registry, graph, GraphOptions{{"none"}}); }),
          cpu_ms([&] { device.submit(compiled->bind(inputs).commands).wait(); })};
}

void time_scaling(const Device& device, const Registry& registry, int size) {
  constexpr std::array kStages = {"passes", "compiling", "running"};
  fmt::print("| Graph | Stage | {} of them, ms | {}, ms | Ratio |\n", size, 10 * size);
  fmt::print("| --- | --- | ---: | ---: | ---: |\n");
  for (const auto make : {chain_of_nodes, many_states}) {
    const std::array graphs = {make(registry, size), make(registry, 10 * size)};
    time_stages(device, registry, graphs[0]);  // The device then has the kernels.
    std::array<std::array<std::vector<double>, 3>, 2> times;
    for (int round = 0; round < 10; ++round) {
      const std::array<double, 3> ms = time_stages(device, registry, graphs[round % 2]);
      for (size_t stage = 0; stage < ms.size(); ++stage)
        times[round % 2][stage].push_back(ms[stage]);
    }
    for (size_t stage = 0; stage < kStages.size(); ++stage) {
      const double small = median(times[0][stage]), large = median(times[1][stage]);
      fmt::print("| {} | {} | {:.1f} | {:.1f} | {:.1f} |\n", graphs[0].name, kStages[stage], small,
                 large, large / small);
    }
  }
}

}  // namespace

int main(int count, char** arguments) try {
  const Device device = Device::open(count > 1 ? arguments[1] : "");
  const int size = count > 2 ? std::stoi(arguments[2]) : 1000;
  const Registry registry = builtin_ops();
  time_binding(device, registry, std::min(size, 80));
  time_scaling(device, registry, size);
} catch (const std::exception& error) {
  std::fputs(fmt::format("{}\n", error.what()).c_str(), stderr);
  return 1;
}
