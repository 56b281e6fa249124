#include "graph_draft.hpp"

#include "heddle/ir/detail/fail.hpp"

namespace heddle::detail::inline conformance {
namespace {

constexpr int64_t kMostValues = 4096;

}  // namespace

GraphDraft::Value GraphDraft::input(const TensorType& type, Graph::Kind kind,
                                    const std::optional<Filling>& filling) {
  const Sample alone{{.inputs = {{fmt::format("x{}", names_++), type, kind}}}};
  const Graph::Input& input = alone.graph.inputs[0];
  concrete_.add(Graph::Input{input.name, without_names(input.type), input.kind});
  check_size(input.name);
  declared_.add(alone.declared().inputs[0]);
  sample_.graph.inputs.push_back(input);
  if (filling) sample_.fillings[input.name] = *filling;
  return values_.emplace_back(Value{input.name, type});
}

GraphDraft::Value GraphDraft::add(const Call& call) {
  const OpEntry& op = registry_.find(call.op);
  Graph::Node node{.op = op.id, .attributes = call.attributes};
  for (const GraphBuilder::Argument& argument : call.arguments) {
    node.operands.emplace(
        argument.name.empty() ? op.inputs.at(node.operands.size()).name : argument.name,
        argument.operand);
  }
  while (node.results.size() < op.outputs.size())
    node.results.push_back(fmt::format("v{}", names_++));
  concrete_.add(node);
  check_size(node.results[0]);
  declared_.add(node);
  sample_.graph.nodes.push_back(node);

  const Named<int64_t> sizes = sample_.sizes();
  for (const std::string& result : node.results) {
    TensorType type = concrete_[result].type;
    for (size_t axis = 0; axis < type.rank(); ++axis) {
      const Dim& dim = declared_[result].type.shape[axis];
      if (!sizes.contains(dim.name)) continue;
      type.shape[axis].name = dim.name;
      type.shape[axis].bound = dim.bound;
    }
    values_.push_back({result, type});
  }
  return values_[values_.size() - node.results.size()];
}

void GraphDraft::check_size(const std::string& name) const {
  if (concrete_[name].type.count() > kMostValues) reject("'{}' is too large", name);
}

}  // namespace heddle::detail::inline conformance
