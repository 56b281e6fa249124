// Fusion into an op's operands that needs no block.
#include <algorithm>

#include "fusion/fusion.hpp"
#include "passes/passes.hpp"

namespace heddle::detail::inline graph {
namespace {

bool swaps_last_two_axes(const OpCall& call) {
  std::vector<size_t> order = order_of(call);
  if (order.size() < 2 || call.attributes.has("dtype")) return false;
  std::swap(order[order.size() - 2], order.back());
  return std::ranges::is_sorted(order);
}

class OperandFolder : GraphEditor {
 public:
  OperandFolder(Graph& graph, PassContext& context, Fusing what)
      : GraphEditor(graph, context), what_(what) {}

  bool run() {
    for (size_t node = 0; node < graph_.nodes.size(); ++node) {
      if (kind_of(types_, node) == OpKind::transpose) cancel_swaps(node);
      if (kind_of(types_, node) == OpKind::matmul) fold_transposes(node);
      if (kind_of(types_, node) == OpKind::flash_attention) fold_values(node);
      if (what_ != Fusing::decoders || types_.node(node).op->value) continue;
      for (const OperandSpec& spec : types_.node(node).op->inputs) fold_dequantize(node, spec.name);
    }
    if (bypassed_.empty()) return false;
    remove_orphans(graph_, context_.registry, bypassed_);
    return true;
  }

 private:
  static constexpr size_t kNone = Uses::kNoNode;

  /// The node that makes an operand, if it is of this kind and `reader` could read its `x` instead.
  size_t maker(size_t node, const std::string& operand, OpKind kind, size_t reader) const {
    const Named<Graph::Operand>& operands = graph_.nodes[node].operands;
    const size_t index = operands.contains(operand) ? maker_of(operands.at(operand)) : kNone;
    if (kind_of(types_, index) != kind) return kNone;
    const Graph::Node& found = graph_.nodes[index];
    const std::string& x = found.operands.at("x").value;
    const bool is_fresh = !changes_between(x, index, reader);
    return is_fresh && found.block == 0 && found.is_const == graph_.nodes[reader].is_const ? index
                                                                                           : kNone;
  }

  size_t swapper(size_t node, const std::string& operand, size_t reader) const {
    const size_t index = maker(node, operand, OpKind::transpose, reader);
    return index != kNone && swaps_last_two_axes(types_.node(index).call) ? index : kNone;
  }

  /// Gives the operand the `x` of another node.
  void bypass(size_t node, const std::string& operand, size_t other) {
    Graph::Operand& read = graph_.nodes[node].operands.at(operand);
    bypassed_.insert(read.value);
    read = graph_.nodes[other].operands.at("x");
  }

  /// Two swaps before a transpose cancel. So a chain is short, however many matmuls read along it.
  void cancel_swaps(size_t node) {
    const size_t second = swapper(node, "x", node);
    const size_t first = second == kNone ? kNone : swapper(second, "x", node);
    if (first != kNone) bypass(node, "x", first);
  }

  void fold_transposes(size_t node) {
    Attributes& attributes = graph_.nodes[node].attributes;
    for (size_t swap = 0; (swap = swapper(node, "b", node)) != kNone; bypass(node, "b", swap)) {
      const bool was = attributes.has("transpose_b") && attributes.flag("transpose_b");
      attributes.set("transpose_b", was ? "false" : "true");
    }
  }

  /// Values that are the first columns of the keys are then read with those.
  void fold_values(size_t index) {
    const size_t slice = maker(index, "v", OpKind::slice, index);
    Graph::Node& node = graph_.nodes[index];
    if (slice == kNone || graph_.nodes[slice].operands.at("x").value != node.operands.at("k").value)
      return;
    const OpCall& call = types_.node(slice).call;
    const Attributes& cut = call.attributes;
    const Dim& width = call.outputs[0].dim(-1);
    const bool takes_first =
        (!cut.has("start") || cut.text("start") == "0") && cut.integer("step") == 1;
    if ((cut.integer("axis") + 4) % 4 != 3 || !takes_first || cut.has("dtype") ||
        width.is_named() || width.is(0))
      return;
    bypassed_.insert(node.operands.extract("v").mapped().value);
    node.attributes.set("values", std::to_string(width.size));
  }

  void fold_dequantize(size_t index, const std::string& operand) {
    const size_t dequantize = maker(index, operand, OpKind::dequantize, index);
    if (dequantize == kNone) return;
    Graph::Node& node = graph_.nodes[index];
    const Graph::Operand& codes = graph_.nodes[dequantize].operands.at("x");
    // A dequantise to integers does more than decode.
    if (!is_float(types_.node(dequantize).call.outputs[0].element.scalar())) return;
    const auto& [op, call] = types_.node(index);
    Named<TensorType> given = call.inputs;
    std::erase_if(given, [&](const auto& input) { return !node.operands.contains(input.first); });
    for (const auto& [name, now] : node.operands) {
      if (!now.is_number()) given[name] = types_[name == operand ? codes.value : now.value].type;
    }
    Attributes attributes = node.attributes;
    try {
      if (op->resolve(given, attributes, context_.registry.formats).outputs != call.outputs) {
        attributes.set("dtype", to_string(call.outputs[0].element));
        if (op->resolve(given, attributes, context_.registry.formats).outputs != call.outputs)
          return;
      }
    } catch (const Error&) {
      return;  // It takes no format there, so the dequantise goes into its block instead.
    }
    bypass(index, operand, dequantize);
    node.attributes = attributes;
  }

  Fusing what_;
  std::unordered_set<std::string> bypassed_;
};

}  // namespace

bool fold_into_operands(Graph& graph, PassContext& context, Fusing what) {
  return OperandFolder(graph, context, what).run();
}

}  // namespace heddle::detail::inline graph
