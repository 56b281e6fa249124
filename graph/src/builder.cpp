#include "heddle/graph/passes.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "text/arguments.hpp"

namespace heddle {

Named<Graph::Operand> detail::name_operands(const OpEntry& op,
                                            const std::vector<GraphBuilder::Argument>& arguments) {
  Named<Graph::Operand> operands;
  size_t position = 0;
  for (const GraphBuilder::Argument& argument : arguments) {
    if (argument.name.empty() && position == op.inputs.size())
      reject("{} takes at most {} operands", op.id, op.inputs.size());
    const std::string& name = argument.name.empty() ? op.inputs[position++].name : argument.name;
    if (!operands.emplace(name, argument.operand).second)
      reject("{}: the operand '{}' is given twice", op.id, name);
  }
  return operands;
}

struct GraphBuilder::State {
  /// Such as `add.7`.
  std::string made_up_name(const std::string& op) {
    std::string stem = op.substr(op.rfind('.') + 1);
    if (!detail::is_identifier(stem)) stem = "value";
    std::string name;
    while (name.empty() || types.contains(name)) name = fmt::format("{}.{}", stem, ++made_up);
    return name;
  }

  const Registry& registry;
  Graph graph;
  Types types;
  size_t made_up = 0;
};

GraphBuilder::GraphBuilder(const Registry& registry, std::string_view name)
    : state_(std::make_unique<State>(State{registry, {std::string(name)}, Types(registry)})) {}

GraphBuilder::~GraphBuilder() = default;

GraphBuilder::Value GraphBuilder::input(std::string_view name, const TensorType& type,
                                        Graph::Kind kind) {
  const Graph::Input input{std::string(name), type, kind};
  state_->types.add(input);
  state_->graph.inputs.push_back(input);
  return {input.name, type};
}

GraphBuilder::Value GraphBuilder::input(std::string_view name, std::string_view type,
                                        Graph::Kind kind) {
  return input(name, parse_type(type, state_->registry.formats), kind);
}

GraphBuilder::Value GraphBuilder::call(std::string_view op, const std::vector<Argument>& arguments,
                                       const Attributes& attributes, std::string_view name) {
  return call_all(op, arguments, attributes, {std::string(name)})[0];
}

std::vector<GraphBuilder::Value> GraphBuilder::call_all(std::string_view op,
                                                        const std::vector<Argument>& arguments,
                                                        const Attributes& attributes,
                                                        std::vector<std::string> names) {
  const OpEntry& entry = state_->registry.find(op);
  if (names.size() < entry.outputs.size()) names.resize(entry.outputs.size());
  for (std::string& name : names) {
    if (name.empty()) name = state_->made_up_name(entry.id);
  }
  const Graph::Node node{names, entry.id, detail::name_operands(entry, arguments), attributes};
  state_->types.add(node);
  state_->graph.nodes.push_back(node);
  std::vector<Value> results;
  for (const std::string& name : names) results.push_back({name, state_->types[name].type});
  return results;
}

Graph GraphBuilder::finish(const std::vector<Value>& outputs) const {
  Graph graph = state_->graph;
  for (const Value& output : outputs) graph.outputs.push_back(output.name);
  verify(graph, state_->registry);
  return graph;
}

}  // namespace heddle
