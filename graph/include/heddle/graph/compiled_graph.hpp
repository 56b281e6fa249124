// Compiling a graph and calling it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "heddle/graph/graph.hpp"
#include "heddle/graph/tensor.hpp"

namespace heddle {

/// The `const` inputs of a device's graphs, by name. Graphs that are compiled from the same one
/// share those, and whatever they compute from them. Each graph keeps what it reads, so dropping
/// this frees the rest.
class Constants {
 public:
  explicit Constants(Device device);

  // These fail if the name is taken.
  void add(std::string_view name, Tensor tensor);
  /// It is uploaded when it is needed, and stays on the device only if a call reads it.
  void add(std::string_view name, HostTensor tensor);

 private:
  friend class CompiledGraph;
  struct State;
  std::shared_ptr<State> state_;
};

/// A graph bound to its tensors, with its launches recorded. Submit it any number of times.
struct BoundGraph {
  Recording recording;
  Commands commands;
  Named<Tensor> outputs;
  uint64_t peak_bytes = 0;  ///< Of temporaries and scratch at these sizes, without padding.
};

/// A graph compiled for a device. Named dimensions take their values from the tensors of each call.
///
/// If all of them have bounds, every kernel is compiled and all temporary memory is allocated here.
/// Otherwise that is done as calls need it. The calls of one graph share that memory, which is safe
/// because a device runs them in order.
class CompiledGraph {
 public:
  /// Runs the passes, given as to `PassManager::run`, and computes the `const` nodes.
  CompiledGraph(const Constants& constants, const Registry& registry, Graph graph,
                const std::vector<std::string>& passes = {"default"});
  /// For a graph with no `const` input.
  CompiledGraph(const Device& device, const Registry& registry, Graph graph,
                const std::vector<std::string>& passes = {"default"});

  /// As the passes left it.
  const Graph& graph() const;
  /// What it holds on the device, without padding.
  uint64_t constant_bytes() const;
  uint64_t temporary_bytes() const;

  /// Takes the plain and the `state` inputs. An output that is not given is allocated, or is a view
  /// of an input or of another output.
  BoundGraph bind(const Named<Tensor>& inputs, const Named<Tensor>& outputs = {}) const;
  /// Binds and submits, without waiting.
  Named<Tensor> operator()(const Named<Tensor>& inputs) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace heddle
