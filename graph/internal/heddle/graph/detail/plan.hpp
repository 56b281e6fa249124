// What a call does at any sizes: where each value lies, which steps are launched, and which
// temporaries share memory. It needs no device. Binding evaluates it, and an export prints it.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "heddle/graph/detail/operands.hpp"
#include "heddle/graph/detail/steps.hpp"

namespace heddle::detail::inline graph {

/// Where a plane of one of the caller's tensors lies.
struct GivenPlane {
  PlaneLayout layout;
  /// A bit for each axis that has gaps. The stride of any other follows from those after it.
  uint32_t gaps = 0;

  friend auto operator<=>(const GivenPlane&, const GivenPlane&) = default;
};

/// By value. An input with no entry is contiguous and aligned, and an output with none is not
/// given.
using GivenLayouts = Named<std::vector<GivenPlane>>;

/// Says that each output which has no memory already is given, contiguous and aligned.
GivenLayouts with_all_outputs(const StepGraph& graph, GivenLayouts given = {});
/// The name of the size that is a stride of one of the caller's planes.
std::string given_stride(std::string_view value, size_t plane, size_t axis);

struct Plan {
  /// Sizes are indices into `dims`, so that each is evaluated once.
  using Size = size_t;

  /// The bytes behind one plane.
  struct Memory {
    enum class Holds : uint8_t { input, constant, state, given_output, output, temporary };

    Holds holds;
    Size bytes = 0;
    uint32_t alignment = 16;
    size_t first = 0, last = 0;  ///< The steps that write and last read it.
    size_t last_update = 0;      ///< Of a state. 0 also if there is none.
    size_t slot = 0;             ///< Of a temporary.
  };

  /// Where one plane of a value lies.
  struct Part {
    size_t memory;
    DimView view;
  };

  struct Value {
    TensorType type;
    std::vector<Part> parts;
  };

  /// What steps that differ only in their memory share, such as those of a model's layers.
  struct Task {
    size_t step;  ///< The first of them.
    Layouts layouts;
    Named<Size> params;  ///< The named dimensions, and the strides that kernels take.
    Size written;        ///< Where it is 0, nothing is launched.
  };

  struct Range {
    size_t memory;
    Size offset, bytes;
  };

  struct Launch {
    size_t step, task;
    std::vector<Range> operands;  ///< In the order of `operand_planes`.
    size_t scratch_slot = 0;
  };

  /// Memory that is shared by temporaries, and by the scratch of tasks, that are never alive
  /// together.
  struct Slot {
    std::vector<Size> temporaries;
    std::vector<size_t> tasks;
  };

  struct Options {
    GivenLayouts given = {};
    /// A view then becomes a copy if its strides depend on sizes, or if it is an output and only a
    /// part of its memory.
    bool is_for_export = false;
    /// Its slots are taken over if they fit, and then this needs no more memory than it does.
    const Plan* like = nullptr;
  };

  /// The graph has no `const` step.
  Plan(const StepGraph& graph, const Options& options);
  explicit Plan(const StepGraph& graph);

  Shape dims;
  /// First those of the inputs' planes, in order.
  std::vector<Memory> memories;
  std::unordered_map<std::string, Value> values;
  std::vector<Task> tasks;
  std::vector<Launch> launches;  ///< The other steps only say where values lie.
  std::vector<Slot> slots;
};

/// Gives the plan's temporaries and launches their slots.
void assign_slots(Plan& plan, const Plan* like);

}  // namespace heddle::detail::inline graph
