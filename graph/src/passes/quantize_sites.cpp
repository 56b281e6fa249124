#include "passes/quantize_sites.hpp"

#include <algorithm>

#include "passes/attention_pattern.hpp"
#include "passes/passes.hpp"

namespace heddle::detail::inline graph {

QuantizeSites::QuantizeSites(const Graph& graph, const Types& types, const Uses& uses) {
  const auto add = [&](const std::string& name, Value value) {
    if (types[name].type.element.format() != nullptr) value.is_decoded = value.has_codes = true;
    if (value.origin.empty()) value.origin = name;
    values_.emplace(name, std::move(value));
  };
  for (const Graph::Input& input : graph.inputs)
    add(input.name, {input.kind == Graph::Kind::constant, input.kind == Graph::Kind::input});
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Graph::Node& node = graph.nodes[i];
    const Value value = result_of(node, types.node(i));
    for (const std::string& result : node.results) add(result, value);
    sites_.push_back(sites_of(node, types.node(i)));
    const std::optional<AttentionPattern> attention = match_attention(graph, types, uses, i);
    if (attention && attention->stranger.empty())
      take_as_attention(attention->product, i, types.node(i).call.input("a").dim(-1));
  }
}

void QuantizeSites::take_as_attention(size_t scores, size_t mix, const Dim& keys) {
  if (sites_[scores].size() != 2 || sites_[mix].size() != 2) return;
  for (const size_t matmul : {scores, mix}) {
    Site& cache = sites_[matmul][1];
    cache.is_weight = values_.at(cache.value).is_constant;
  }
  if ((keys.is_named() ? keys.bound : keys.size) > kUsualThreshold)
    sites_[mix][0].obstacle = "it is attention's weights, which flash attention does not store";
}

QuantizeSites::Value QuantizeSites::result_of(const Graph::Node& node,
                                              const Types::Call& call) const {
  const OpEntry& op = *call.op;
  const bool only_moves = op.view || op.scatter;
  const bool keeps_numbers =
      only_moves || op.traits.kind == OpKind::dequantize || op.traits.kind == OpKind::cast;
  Value result{.is_constant = !updates_in_place(node, op) &&
                              std::ranges::none_of(call.call.outputs, &TensorType::has_names)};
  for (const auto& [name, operand] : node.operands) {
    if (operand.is_number()) continue;
    const Value& from = values_.at(operand.value);
    result.is_constant = result.is_constant && from.is_constant;
    result.is_decoded = keeps_numbers && from.is_decoded;
    result.has_codes = result.has_codes || (op.value && from.has_codes);
    result.is_plain_input = only_moves && from.is_plain_input;
    if (only_moves) result.origin = from.origin;
  }
  return result;
}

std::vector<QuantizeSites::Site> QuantizeSites::sites_of(const Graph::Node& node,
                                                         const Types::Call& call) const {
  const OpTraits& traits = call.op->traits;
  std::vector<Site> sites;
  for (const bool is_weight : {false, true}) {
    for (const std::string& operand : is_weight ? traits.weights : traits.activations) {
      const auto given = node.operands.find(operand);
      if (given != node.operands.end() && !given->second.is_number())
        sites.push_back({operand, given->second.value, is_weight});
    }
  }
  const bool is_matmul = traits.kind == OpKind::matmul;
  for (Site& site : sites) {
    const Value& value = values_.at(site.value);
    const bool is_b = is_matmul && site.operand == "b";
    // Either side of a matmul may be the weight, or neither.
    site.is_weight |=
        (is_matmul && value.is_constant) || (is_b && value.is_plain_input && !sites[0].is_weight);
    if (value.is_decoded || (value.has_codes && (site.is_weight || is_b))) {
      site.obstacle = "it is quantised already";
    } else if (!is_float(call.call.input(site.operand).element.scalar())) {
      site.obstacle = "it holds integers";
    } else if (values_.at(node.results[0]).is_constant) {
      site.obstacle = "the op works on constants alone";
    }
  }
  return sites;
}

}  // namespace heddle::detail::inline graph
