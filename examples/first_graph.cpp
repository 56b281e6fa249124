// Builds a graph, compiles it once for up to 16 rows, and calls it at two sizes.
#include <cmath>
#include <iostream>

#include "heddle/graph/compiled_graph.hpp"
#include "heddle/ops/ops.hpp"

using namespace heddle;

int main() try {
  const Registry registry = builtin_ops();
  GraphBuilder builder(registry, "mlp");
  const auto x = builder.input("x", "f32[m<=16,64]");
  const auto w = builder.input("w", "q4_0[32,64]", Graph::Kind::constant);
  const auto h = builder.call("nn.linear", {x, builder.call("quant.dequantize", {w})});
  const auto y = builder.call("math.relu", {builder.call("math.add", {h, 0.5})}, {}, "y");

  const Device device = Device::open();
  const HostTensor weights = HostTensor::random(w.type, 1);
  Constants constants(device);
  constants.add("w", weights);
  const CompiledGraph mlp(constants, registry, builder.finish({y}));
  std::cout << to_text(mlp.graph(), registry);

  const std::vector<double> decoded = weights.values();
  for (const int64_t rows : {1, 5}) {
    const HostTensor input = HostTensor::random({f32, {rows, 64}}, 2);
    const BoundGraph call = mlp.bind({{"x", Tensor::upload(device, input)}});
    device.submit(call.commands);
    const std::vector<double> output = call.outputs.at("y").download(device).values();

    const std::vector<double> values = input.values();
    for (size_t i = 0; i < output.size(); ++i) {
      double sum = 0.5;
      for (size_t k = 0; k < 64; ++k) sum += values[i / 32 * 64 + k] * decoded[i % 32 * 64 + k];
      if (!(std::abs(output[i] - std::max(sum, 0.0)) < 1e-4)) return 1;
    }
    std::cout << "m = " << rows << ": " << call.commands.size() << " dispatch\n";
    if (call.commands.size() != 1) return 1;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
