#include "graphs/compiler.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "allocation.hpp"
#include "explain.hpp"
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

}  // namespace

/// Gives each segment of a graph its memory. What passes between segments lies in slots. In ggml's
/// own places it would be overwritten too early, as ggml plans for ops that run one by one.
class GraphCompiler::Binding {
 public:
  Binding(GraphCompiler& compiler, const CutGraph& graph) : compiler_(compiler), graph_(graph) {}

  void add(size_t index, Commands& commands) {
    const Segment& segment = graph_.segments[index];
    const Compiled& compiled = compiler_.compiled(graph_, segment);
    Named<Tensor> inputs, outputs;
    for (const Port& port : compiled.inputs) inputs.emplace(port.name, tensor_of(port, segment));
    for (const auto& [name, size] : compiled.sizes)
      inputs.emplace(name, tensor_at({}, 0, {{size, 0}, 1, 0}, u8));
    Commands copies;
    for (const Port& port : compiled.outputs) {
      Tensor place = tensor_of(port, segment);
      const auto is_in_the_way = [&](const auto& input) { return overlap(input.second, place); };
      if (std::ranges::any_of(inputs, is_in_the_way)) {
        const Tensor aside = tensor_in(take_slot(nullptr, bytes_for(place.type())), place.type());
        copies.append(compiler_.copy(aside, place));
        place = aside;
      }
      outputs.emplace(port.name, place);
    }
    const Buffer scratch = take_slot(nullptr, compiled.graph.scratch_bytes(inputs, outputs));
    commands.append(compiled.graph.bind(inputs, outputs, scratch).commands);
    commands.append(copies);
    std::erase_if(owners_, [&](const auto& slot) {
      return slot.second == nullptr || !graph_.is_used_after(*slot.second, index);
    });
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
    // With room to spare, as a cache's length grows little by little.
    if (slots[slot].size() < bytes) slots[slot] = compiler_.device_.allocate(bytes + bytes / 4);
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

const CompiledGraph& GraphCompiler::compiled(const Graph& graph) {
  const std::string text = to_text(graph, rules().registry);
  if (const auto known = by_text_.find(text); known != by_text_.end()) return known->second;
  if (by_text_.size() >= kMostKept) by_text_.clear();
  const CompiledGraph made(device_, rules().registry, graph, {.scratch = ScratchOwner::caller});
  if (explains()) explain("{}", to_text(made.graph(), rules().registry));
  return by_text_.emplace(text, made).first->second;
}

const GraphCompiler::Compiled& GraphCompiler::compiled(const CutGraph& graph,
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

Commands GraphCompiler::copy(const Tensor& from, const Tensor& to) {
  Tensor::PlaneView source = from.planes()[0];
  Tensor::PlaneView target = to.planes()[0];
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
      .bind({{"x", {type, {source}}}}, {{"y", {type, {target}}}})
      .commands;
}

Commands GraphCompiler::commands_for(const CutGraph& graph) {
  Commands commands;
  Binding binding(*this, graph);
  for (size_t segment = 0; segment < graph.segments.size(); ++segment)
    binding.add(segment, commands);
  return commands;
}

uint64_t GraphCompiler::temporary_bytes() const {
  uint64_t bytes = 0;
  for (const Buffer& slot : slots_) bytes += slot.size();
  return bytes;
}

}  // namespace heddle::llama
