// From ggml's graphs to commands, with all that one device keeps between them.
#pragma once

#include <future>

#include "graphs/translator.hpp"
#include "heddle/graph/compiled_graph.hpp"

namespace heddle::llama {

class GraphCompiler {
 public:
  explicit GraphCompiler(Device device) : device_(std::move(device)) {}

  /// They use `temporary_bytes` of the compiler's own memory, so they must not run side by side.
  Commands commands_for(const CutGraph& graph);
  /// From a contiguous tensor.
  Commands copy(const Tensor& from, const Tensor& to);
  uint64_t temporary_bytes() const;
  void release_temporaries();

 private:
  class Placer;
  /// Graphs are compiled side by side.
  using Future = std::shared_future<CompiledGraph>;

  struct Compiled {
    Future graph;
    std::vector<Port> inputs, outputs;
    Named<int64_t> sizes;
  };

  const Compiled& translated(const CutGraph& graph, const Segment& segment);
  Future compiled(const Graph& graph);
  Commands copy_plane(Tensor::PlaneView source, Tensor::PlaneView target);
  void grow(Buffer& buffer, uint64_t bytes) const;

  Device device_;
  std::unordered_map<std::string, Compiled> by_segment_;
  std::unordered_map<std::string, Future> by_text_;
  std::vector<Buffer> slots_;
  Buffer scratch_;
};

}  // namespace heddle::llama
