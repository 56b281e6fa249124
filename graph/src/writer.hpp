// What `GraphBuilder` and the parser share: turning calls into nodes.
#pragma once

#include "heddle/graph/passes.hpp"

namespace heddle::detail::inline graph {

class GraphWriter {
 public:
  using Arguments = std::vector<GraphBuilder::Argument>;

  GraphWriter(const Registry& ops, std::string name)
      : registry(ops), graph{std::move(name)}, types(ops) {}

  void input(const Graph::Input& input);
  /// `node` lacks only its operands. Results with no name are given one, and are returned too.
  std::vector<std::string> call(Graph::Node node, const Arguments& arguments);
  /// Adds the nodes of another graph, as `GraphBuilder::call` describes.
  std::vector<std::string> call(const Graph& callee, const Arguments& arguments, std::string scope,
                                std::vector<std::string> results);
  GraphBuilder::Value value(const std::string& name) const { return {name, types[name].type}; }
  uint32_t new_block() { return ++blocks_; }

  const Registry& registry;
  Graph graph;
  Types types;

 private:
  class Inliner;

  /// Such as `add.7`.
  std::string made_up_name(const std::string& op);
  std::vector<std::string> call_in_groups(const OpEntry& op, Graph::Node node,
                                          const Arguments& arguments);

  size_t made_up_ = 0;
  uint32_t blocks_ = 0;
};

}  // namespace heddle::detail::inline graph
