// From ggml's graphs to commands, with all that one device keeps between them.
#pragma once

#include "graphs/translator.hpp"
#include "heddle/graph/compiled_graph.hpp"

namespace heddle::llama {

class GraphCompiler {
 public:
  explicit GraphCompiler(Device device) : device_(std::move(device)) {}

  /// They use `temporary_bytes` of the compiler's own memory, so they must not run side by side.
  Commands commands_for(const CutGraph& graph);
  uint64_t temporary_bytes() const;
  void release_temporaries() { slots_.clear(); }

 private:
  class Binding;

  struct Compiled {
    CompiledGraph graph;
    std::vector<Port> inputs, outputs;
    Named<int64_t> sizes;
  };

  const Compiled& compiled(const CutGraph& graph, const Segment& segment);
  const CompiledGraph& compiled(const Graph& graph);
  Commands copy(const Tensor& from, const Tensor& to);

  Device device_;
  std::unordered_map<std::string, Compiled> by_segment_;
  std::unordered_map<std::string, CompiledGraph> by_text_;
  std::vector<Buffer> slots_;
};

}  // namespace heddle::llama
