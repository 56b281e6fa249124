#include "graphs/compiler.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "allocation.hpp"
#include "explain.hpp"
#include "heddle/graph/passes.hpp"
#include "ops/rules.hpp"

namespace heddle::llama {
namespace {

/// A server meets ever more sizes. Kernels stay with the device, so what is dropped is soon remade.
constexpr size_t kMostKept = 1024;

std::optional<Element> stored_as(const Node& tensor) {
  if (!ggml_is_quantized(tensor.type) || ggml_is_empty(&tensor)) return element_of(tensor.type);
  const std::optional<Element> repacked = Allocation::of(tensor).repacked_as(tensor);
  return repacked ? repacked : element_of(tensor.type);
}

Tensor tensor_at(const Buffer& memory, int64_t start, const Window& window,
                 const Element& element) {
  const TensorType type = type_with(element, window.shape);
  View view = contiguous_planes(type)[0];
  if (view.count() == 0) return {type, {{Buffer(), view}}};
  const int64_t bytes = size_of(view.type);
  for (size_t axis = 0; axis + 1 < view.shape.size(); ++axis) {
    if (view.shape[axis] > 1) view.strides[axis] = window.strides[axis] / bytes;
  }
  return {type, {{memory.view(start + window.offset, view.extent() * bytes), view}}};
}

bool overlap(const Tensor& a, const Tensor& b) {
  return a.planes()[0].buffer.overlaps(b.planes()[0].buffer);
}

/// A segment with its memory.
struct SegmentCall {
  std::shared_future<CompiledGraph> graph;
  Named<Tensor> inputs, outputs;
  Commands copies;  ///< Of the outputs that could not be written in their places.
};

/// Gives `action` of each call. Those of one graph take turns, and the graphs go side by side.
template <class Action>
auto for_each_call(const std::vector<SegmentCall>& calls, const Action& action) {
  std::map<const CompiledGraph*, std::vector<size_t>> by_graph;
  for (size_t i = 0; i < calls.size(); ++i) by_graph[&calls[i].graph.get()].push_back(i);
  std::vector<decltype(action(calls[0]))> results(calls.size());
  std::vector<std::future<void>> tasks;
  for (const auto& group : by_graph) {
    tasks.push_back(std::async(std::launch::async, [&] {
      for (const size_t i : group.second) results[i] = action(calls[i]);
    }));
  }
  for (std::future<void>& task : tasks) task.get();
  return results;
}

}  // namespace

/// Gives each segment of a graph its memory. What passes between segments lies in slots. In ggml's
/// own places it would be overwritten too early, as ggml plans for ops that run one by one.
class GraphCompiler::Placer {
 public:
  Placer(GraphCompiler& compiler, const CutGraph& graph) : compiler_(compiler), graph_(graph) {}

  SegmentCall place(size_t index) {
    const Segment& segment = graph_.segments[index];
    const Compiled& compiled = compiler_.translated(graph_, segment);
    Named<Tensor> inputs, outputs;
    for (const Port& port : compiled.inputs) inputs.emplace(port.name, tensor_of(port, segment));
    for (const auto& [name, size] : compiled.sizes)
      inputs.emplace(name, tensor_at({}, 0, {{size, 0}, 1, 0}, u8));
    Commands copies;
    // ggml may have given an output the place of an input, or of an earlier output that is dead.
    std::vector<Tensor> taken;
    for (const auto& input : inputs) taken.push_back(input.second);
    for (const Port& port : compiled.outputs) {
      Tensor place = tensor_of(port, segment);
      const bool is_taken = std::ranges::any_of(taken, std::bind_front(overlap, place));
      taken.push_back(place);
      if (is_taken) {
        const Tensor aside = tensor_in(take_slot(nullptr, bytes_for(place.type())), place.type());
        copies.append(compiler_.copy(aside, place));
        place = aside;
      }
      outputs.emplace(port.name, place);
    }
    std::erase_if(owners_, [&](const auto& slot) {
      return slot.second == nullptr || !graph_.is_used_after(*slot.second, index);
    });
    return {compiled.graph, std::move(inputs), std::move(outputs), std::move(copies)};
  }

 private:
  /// For a root, or with none until the segment ends.
  Buffer take_slot(const Node* root, uint64_t bytes) {
    std::vector<Buffer>& slots = compiler_.slots_;
    std::optional<size_t> best;
    // The smallest that is large enough, or else the largest.
    const auto misfit = [&](size_t slot) {
      const uint64_t size = slots[slot].size();
      return size >= bytes ? size : UINT64_MAX - size;
    };
    for (size_t slot = 0; slot < slots.size(); ++slot) {
      if (!owners_.contains(slot) && (!best || misfit(slot) < misfit(*best))) best = slot;
    }
    if (!best) slots.emplace_back();
    const size_t slot = best.value_or(slots.size() - 1);
    compiler_.grow(slots[slot], bytes);
    owners_[slot] = root;
    return slots[slot];
  }

  Buffer memory_of(const Node& root) {
    if (!graph_.is_private(root)) return Allocation::of(root).memory_from(root);
    const auto own =
        std::ranges::find(owners_, &root, [](const auto& slot) { return slot.second; });
    return own != owners_.end() ? compiler_.slots_[own->first]
                                : take_slot(&root, ggml_nbytes(&root));
  }

  Tensor tensor_of(const Port& port, const Segment& segment) {
    const Node& tensor = port.tensor_in(segment);
    const Buffer memory = ggml_is_empty(&tensor) ? Buffer() : memory_of(root_of(tensor));
    if (port.element != element_of(tensor.type))
      return tensor_in(memory, type_with(port.element, port.window.shape));
    return tensor_at(memory, int64_t(tensor.view_offs), port.window, port.element);
  }

  GraphCompiler& compiler_;
  const CutGraph& graph_;
  std::map<size_t, const Node*> owners_;  ///< Of the slots in use.
};

GraphCompiler::Future GraphCompiler::compiled(const Graph& graph) {
  if (by_text_.size() >= kMostKept) by_text_.clear();
  Future& known = by_text_[to_text(graph, rules().registry)];
  if (known.valid()) return known;
  if (explains()) {
    Graph fused = graph;
    PassManager(rules().registry, device_.target()).run(fused);
    explain("{}", to_text(fused, rules().registry));
  }
  return known = std::async(std::launch::async, [device = device_, graph] {
           return CompiledGraph(device, rules().registry, graph, {.scratch = ScratchOwner::caller});
         });
}

const GraphCompiler::Compiled& GraphCompiler::translated(const CutGraph& graph,
                                                         const Segment& segment) {
  std::string key = graph.key_of(segment);
  for (const Node* node : segment.nodes) {
    for (const Node* operand : operands_of(*node))
      append(key, stored_as(*operand) == element_of(operand->type));
  }
  if (const auto known = by_segment_.find(key); known != by_segment_.end()) return known->second;
  if (by_segment_.size() >= kMostKept) by_segment_.clear();
  const Translation made = translate(rules().registry, graph, segment, stored_as);
  return by_segment_
      .emplace(key, Compiled{compiled(made.graph), made.inputs, made.outputs, made.sizes})
      .first->second;
}

Commands GraphCompiler::copy_plane(Tensor::PlaneView source, Tensor::PlaneView target) {
  // Most have no gaps, and then are one row of whole vectors, whatever their shape.
  constexpr int64_t kVector = 4;
  const int64_t count = source.view.count();
  if (target.view.is_contiguous() && count % kVector == 0 && count / kVector <= kMaxDim)
    source.view = target.view = View::contiguous(source.view.type, {count / kVector, kVector});
  const TensorType type = type_with(source.view.type, source.view.shape);
  TensorType named = type;
  for (size_t axis = 0; axis + 1 < named.rank(); ++axis)
    named.shape[axis] = Dim::named(fmt::format("n{}", axis));
  GraphBuilder builder(rules().registry, "copy");
  const Value y = builder.call("tensor.slice", {builder.input("x", named)}, {{"start", "0"}}, "y");
  return compiled(builder.finish({y}))
      .get()
      .bind({{"x", {type, {source}}}}, {{"y", {type, {target}}}})
      .commands;
}

Commands GraphCompiler::copy(const Tensor& from, const Tensor& to) {
  Commands commands;
  for (size_t plane = 0; plane < from.planes().size(); ++plane)
    commands.append(copy_plane(from.planes()[plane], to.planes()[plane]));
  return commands;
}

Commands GraphCompiler::commands_for(const CutGraph& graph) try {
  Placer placer(*this, graph);
  std::vector<SegmentCall> calls;
  for (size_t segment = 0; segment < graph.segments.size(); ++segment)
    calls.push_back(placer.place(segment));
  if (calls.empty()) return {};
  grow(scratch_, std::ranges::max(for_each_call(calls, [](const SegmentCall& call) {
         return call.graph.get().scratch_bytes(call.inputs, call.outputs);
       })));
  const std::vector<Commands> bound = for_each_call(calls, [&](const SegmentCall& call) {
    return call.graph.get().bind(call.inputs, call.outputs, scratch_).commands;
  });
  Commands commands;
  for (size_t i = 0; i < calls.size(); ++i) {
    commands.append(bound[i]);
    commands.append(calls[i].copies);
  }
  return commands;
} catch (const std::exception&) {
  // A future keeps its failure, and another try may have the memory.
  by_segment_.clear();
  by_text_.clear();
  throw;
}

/// With room to spare, as a cache's length grows little by little.
void GraphCompiler::grow(Buffer& buffer, uint64_t bytes) const {
  if (buffer.size() >= bytes) return;
  buffer = {};
  constexpr uint64_t kMostSpare = 1 << 26;
  const uint64_t roomy =
      std::min(bytes + std::min(bytes / 4, kMostSpare), device_.info().largest_allocation);
  buffer = device_.allocate(std::max(bytes, roomy));
}

void GraphCompiler::release_temporaries() {
  slots_.clear();
  scratch_ = {};
}

uint64_t GraphCompiler::temporary_bytes() const {
  uint64_t bytes = scratch_.size();
  for (const Buffer& slot : slots_) bytes += slot.size();
  return bytes;
}

}  // namespace heddle::llama
