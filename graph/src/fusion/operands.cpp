// Fusion into an op's operands that needs no block.
#include "fusion/fusion.hpp"
#include "heddle/support/strings.hpp"
#include "passes/passes.hpp"

namespace heddle::detail::inline graph {
namespace {

bool swaps_last_two_axes(const OpCall& call) {
  const size_t rank = call.outputs[0].rank();
  if (rank < 2 || call.attributes.has("dtype")) return false;
  if (!call.attributes.has("order")) return rank == 2;
  const std::vector<std::string_view> order = split(call.attributes.text("order"), 'x');
  for (size_t axis = 0; axis < rank; ++axis) {
    const auto wanted = int64_t(axis + 2 < rank ? axis : 2 * rank - 3 - axis);
    const int64_t given = parse_integer(order.at(axis)).value_or(0);
    if (given != wanted && given != wanted - int64_t(rank)) return false;
  }
  return true;
}

class OperandFolder {
 public:
  OperandFolder(Graph& graph, const Registry& registry, Fusing what)
      : graph_(graph),
        registry_(registry),
        what_(what),
        types_(graph, registry),
        uses_(graph, registry),
        order_(graph, registry) {}

  bool run() {
    for (size_t node = 0; node < graph_.nodes.size(); ++node) {
      if (!types_.node(node).op->build) continue;
      while (fold_transpose(node)) {
      }
      for (const OperandSpec& spec : types_.node(node).op->inputs) {
        if (what_ == Fusing::decoders) fold_dequantize(node, spec.name);
      }
    }
    if (bypassed_.empty()) return false;
    remove_orphans(graph_, registry_, bypassed_);
    return true;
  }

 private:
  /// The node that makes an operand, if it is this op and `node` could read its operand instead.
  const Graph::Node* maker(size_t node, const std::string& operand, std::string_view op) const {
    const Named<Graph::Operand>& operands = graph_.nodes[node].operands;
    if (!operands.contains(operand) || operands.at(operand).is_number()) return nullptr;
    const size_t index = uses_[operands.at(operand).value].maker;
    if (index == Uses::kNoNode) return nullptr;
    const Graph::Node& found = graph_.nodes[index];
    if (found.op != op || found.block != 0 || found.is_const != graph_.nodes[node].is_const)
      return nullptr;
    const std::string& x = found.operands.begin()->second.value;
    return order_.updates_before(x, index) == order_.updates_before(x, node) ? &found : nullptr;
  }

  bool fold_transpose(size_t index) {
    Graph::Node& node = graph_.nodes[index];
    const Graph::Node* transpose =
        node.op == "linalg.matmul" ? maker(index, "b", "tensor.transpose") : nullptr;
    if (transpose == nullptr ||
        !swaps_last_two_axes(types_.node(uses_[transpose->results[0]].maker).call))
      return false;
    const bool was = node.attributes.has("transpose_b") && node.attributes.flag("transpose_b");
    node.attributes.set("transpose_b", was ? "false" : "true");
    bypassed_.insert(transpose->results[0]);
    node.operands["b"] = transpose->operands.begin()->second;
    return true;
  }

  void fold_dequantize(size_t index, const std::string& operand) {
    const Graph::Node* dequantize = maker(index, operand, "quant.dequantize");
    if (dequantize == nullptr) return;
    Graph::Node& node = graph_.nodes[index];
    const Graph::Operand& codes = dequantize->operands.begin()->second;
    // A dequantise to integers does more than decode.
    if (!is_float(types_[dequantize->results[0]].type.element.scalar())) return;
    const auto& [op, call] = types_.node(index);
    Named<TensorType> given = call.inputs;
    for (const auto& [name, now] : node.operands) {
      if (!now.is_number()) given[name] = types_[name == operand ? codes.value : now.value].type;
    }
    Attributes attributes = node.attributes;
    try {
      if (op->resolve(given, attributes, registry_.formats).outputs != call.outputs) {
        attributes.set("dtype", to_string(call.outputs[0].element));
        if (op->resolve(given, attributes, registry_.formats).outputs != call.outputs) return;
      }
    } catch (const Error&) {
      return;  // It takes no format there, so the dequantise goes into its block instead.
    }
    bypassed_.insert(dequantize->results[0]);
    node.operands[operand] = codes;
    node.attributes = attributes;
  }

  Graph& graph_;
  const Registry& registry_;
  Fusing what_;
  Types types_;
  Uses uses_;
  StateOrder order_;
  std::unordered_set<std::string> bypassed_;
};

}  // namespace

bool fold_into_operands(Graph& graph, const Registry& registry, Fusing what) {
  return OperandFolder(graph, registry, what).run();
}

}  // namespace heddle::detail::inline graph
