#include "writer.hpp"

namespace heddle {

struct GraphBuilder::State : detail::GraphWriter {
  using GraphWriter::GraphWriter;

  std::vector<Value> values(const std::vector<std::string>& names) const {
    std::vector<Value> all;
    for (const std::string& name : names) all.push_back(value(name));
    return all;
  }
};

GraphBuilder::GraphBuilder(const Registry& registry, std::string_view name)
    : state_(std::make_unique<State>(registry, std::string(name))) {}

GraphBuilder::~GraphBuilder() = default;

GraphBuilder::Value GraphBuilder::input(std::string_view name, const TensorType& type,
                                        Graph::Kind kind) {
  state_->input({std::string(name), type, kind});
  return {std::string(name), type};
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
  names.resize(std::max(names.size(), entry.outputs_for(attributes).size()));
  return state_->values(state_->call({std::move(names), entry.id, {}, attributes}, arguments));
}

std::vector<GraphBuilder::Value> GraphBuilder::call(const Graph& graph,
                                                    const std::vector<Argument>& arguments,
                                                    std::string_view scope,
                                                    std::vector<std::string> names) {
  verify(graph, state_->registry);
  return state_->values(state_->call(graph, arguments, std::string(scope), std::move(names)));
}

Graph GraphBuilder::finish(const std::vector<Value>& outputs) const {
  Graph graph = state_->graph;
  for (const Value& output : outputs) graph.outputs.push_back(output.name);
  verify(graph, state_->registry);
  return graph;
}

}  // namespace heddle
