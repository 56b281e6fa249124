// Where each value of a graph lies in one call, and which steps are launched. It needs no device.
#pragma once

#include <set>

#include "heddle/graph/detail/steps.hpp"
#include "heddle/graph/tensor.hpp"
#include "op_kernels.hpp"

namespace heddle::detail::inline graph {

/// A graph at the sizes of one call.
struct Sized {
  /// Checks the sizes as inference would have, had it known them. `named` describes `graph`.
  Sized(const Graph& graph, const Registry& registry, const Types& named, Named<int64_t> given);

  Types types;
  Named<int64_t> sizes;  ///< With the names that ops derive.
};

struct Plan {
  /// The bytes behind one plane.
  struct Memory {
    enum class Holds : uint8_t { given, state, temporary, output };

    Holds holds;
    Buffer buffer = {};  ///< Until it is allocated, only if the caller gave it.
    uint64_t bytes = 0;
    size_t first = 0, last = 0;  ///< The steps that write and last read it.
    size_t last_update = 0;      ///< Of a state. 0 also if there is none.
    std::string name = {};       ///< The same in every plan of the graph.
  };

  struct Part {
    size_t memory;
    View view;
  };

  /// Which outputs the caller brings.
  enum class Brought : uint8_t { those_given, all };

  /// A value that is in neither `inputs` nor `outputs` is taken to be contiguous.
  Plan(const Graph& graph, const std::vector<Step>& steps, const Sized& sized,
       const Named<Tensor>& inputs, const Named<Tensor>& outputs,
       Brought brought = Brought::those_given);

  /// Once the memories have buffers.
  Tensor tensor(const std::string& value, const TensorType& type) const;
  /// The step's arguments, less their buffers. A memory that has none yet will get an aligned one.
  Arguments describe(const Step& step, const Named<int64_t>& sizes) const;

  std::vector<Memory> memories;
  std::unordered_map<std::string, std::vector<Part>> values;
  std::vector<size_t> launched;  ///< The others are `const`, or only say where values lie.
};

/// Where the step's result lies among its operands, as a view of each in turn, if it needs no copy.
/// `call` is that of its first node, at known sizes.
std::optional<std::vector<View>> views_of(const Step& step, const OpCall& call,
                                          const std::vector<View>& operands);
/// The step's inputs, in the order of its op's operands.
std::vector<std::string> ordered_inputs(const Step& step);
/// Each name of the graph's inputs at its value in `sizes`, or else at its bound.
Named<int64_t> sizes_or_bounds(const Graph& graph, const Types& types, Named<int64_t> sizes);

}  // namespace heddle::detail::inline graph
