// Runs a model that `heddle.torch.save` wrote, with no Python.
#include <fstream>
#include <iostream>
#include <sstream>

#include "heddle/graph/compiled_graph.hpp"
#include "heddle/ops/ops.hpp"
#include "heddle/tensor/files.hpp"

using namespace heddle;

int main(int argc, char** argv) try {
  if (argc != 5) {
    std::cerr << "usage: saved_model GRAPH.hd WEIGHTS.safetensors INPUTS.safetensors "
                 "OUTPUTS.safetensors\n";
    return 2;
  }
  const Registry registry = builtin_kernels();
  std::ostringstream text;
  text << std::ifstream(argv[1]).rdbuf();
  const Graph graph = parse_graph(text.str(), registry, argv[1]);
  const TensorFile weights(argv[2]);
  const TensorFile given(argv[3]);

  const Device device = Device::open();
  Constants constants(device);
  Named<Tensor> inputs;
  for (const Graph::Input& input : graph.inputs) {
    if (input.kind == Graph::Kind::constant) {
      constants.add(input.name, weights.read(input.name));
    } else {
      inputs.emplace(input.name, Tensor::upload(device, given.read(input.name)));
    }
  }
  std::vector<NamedTensor> outputs;
  for (const auto& [name, tensor] : CompiledGraph(constants, registry, graph)(inputs))
    outputs.push_back({name, tensor.download(device)});
  for (const auto& [name, tensor] : outputs) {
    if (name == "fault" && tensor.values()[0] != 0) {
      std::cerr << "fault " << tensor.values()[0] << ", which the end of " << argv[1] << " names\n";
      return 1;
    }
  }
  write_tensors(argv[4], outputs);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
