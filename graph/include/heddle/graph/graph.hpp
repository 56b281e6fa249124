// Graphs of ops, their builder and their text form. docs/graphs.md describes them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "heddle/registry/op.hpp"

namespace heddle {

/// Plain data, which passes edit. Each value has a name, and is defined once, before it is used.
struct Graph {
  enum class Kind : uint8_t {
    input,     ///< Given with each call.
    constant,  ///< Given once.
    state,     ///< Given with each call, and updated in place, in the order of the nodes.
  };

  struct Input {
    std::string name;
    TensorType type;
    Kind kind = Kind::input;
  };

  /// A value, or without one a number. That is an f32 scalar, or an integer among integers.
  struct Operand {
    std::string value;
    double number = 0;

    bool is_number() const { return value.empty(); }
  };

  struct Node {
    std::vector<std::string> results;
    std::string op;
    Named<Operand> operands;
    Attributes attributes = {};
    bool is_const = false;  ///< It is computed once, from constants, when the graph is compiled.
    /// Neighbouring nodes with the same block, other than 0, are fused: they run as one op.
    uint32_t block = 0;
  };

  std::string name;
  std::vector<Input> inputs;
  std::vector<Node> nodes;
  std::vector<std::string> outputs;
};

/// Fails, naming the node, if a name, a type or a block breaks a rule.
void verify(const Graph& graph, const Registry& registry);

/// Gives the text's last graph, verified. `settings` are other values for some of its `let`s.
/// Errors start with `source_name:line:column`.
Graph parse_graph(std::string_view text, const Registry& registry,
                  std::string_view source_name = "<text>", const Named<std::string>& settings = {});
/// What `parse_graph` reads back.
std::string to_text(const Graph& graph, const Registry& registry);
/// A drawing for Graphviz, with each value's type and a box around each fused block.
std::string to_dot(const Graph& graph, const Registry& registry);

/// Composes a `Graph`, and checks each node as it is added. The registry must outlive it.
class GraphBuilder {
 public:
  struct Value {
    std::string name;
    TensorType type;
  };

  /// An operand by position, or by name.
  struct Argument {
    Argument(const Value& value) : operand{value.name} {}
    Argument(double number) : operand{{}, number} {}
    Argument(std::string_view called, const Value& value) : name(called), operand{value.name} {}
    Argument(std::string_view called, double number) : name(called), operand{{}, number} {}

    std::string name;
    Graph::Operand operand;
  };

  GraphBuilder(const Registry& registry, std::string_view name);
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;
  ~GraphBuilder();

  Value input(std::string_view name, const TensorType& type, Graph::Kind kind = Graph::Kind::input);
  Value input(std::string_view name, std::string_view type, Graph::Kind kind = Graph::Kind::input);

  /// Adds a node, and gives its first result. A name is made up if none is given.
  Value call(std::string_view op, const std::vector<Argument>& arguments,
             const Attributes& attributes = {}, std::string_view name = {});
  /// The same, for all of its results.
  std::vector<Value> call_all(std::string_view op, const std::vector<Argument>& arguments,
                              const Attributes& attributes = {},
                              std::vector<std::string> names = {});

  /// Adds the nodes of another graph, whose values are named `scope.NAME`, and gives its outputs.
  /// Each `const` or `state` input that is not given becomes an input of this one, named so too.
  std::vector<Value> call(const Graph& graph, const std::vector<Argument>& arguments,
                          std::string_view scope = {}, std::vector<std::string> names = {});

  /// The graph so far, with these outputs.
  Graph finish(const std::vector<Value>& outputs) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace heddle
