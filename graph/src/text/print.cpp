#include <algorithm>

#include "heddle/graph/passes.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/scanner.hpp"
#include "heddle/support/strings.hpp"
#include "text/version.hpp"

namespace heddle {
namespace {

using namespace detail;

/// Quoted, unless it holds only letters, digits, underscores, dots and `others`.
std::string word(std::string_view text, std::string_view others = "") {
  const bool plain = !text.empty() && std::ranges::all_of(text, [&](char c) {
    return is_identifier_character(c) || c == '.' || others.find(c) != others.npos;
  });
  return plain ? std::string(text) : in_quotes(text);
}

std::string declaration(const Graph::Input& input) {
  const char* kind = input.kind == Graph::Kind::constant ? "const "
                     : input.kind == Graph::Kind::state  ? "state "
                                                         : "";
  return fmt::format("{}: {}{}", input.name, kind, to_string(input.type));
}

/// Needed operands go by position, and optional ones by name.
std::string call_text(const Graph::Node& node, const Registry& registry) {
  std::vector<std::string> arguments;
  bool by_name = false;
  const OpEntry& op = registry.find(node.op);
  for (const OperandSpec& spec : op.inputs) {
    const auto found = node.operands.find(spec.name);
    by_name |= found == node.operands.end() || (spec.optional && op.joined_by.empty());
    if (found == node.operands.end()) continue;
    const Graph::Operand& operand = found->second;
    arguments.push_back((by_name ? word(spec.name) + "=" : "") +
                        (operand.is_number() ? fmt::format("{}", operand.number) : operand.value));
  }
  for (const auto& [name, value] : node.attributes.all())
    arguments.push_back(fmt::format("{}={}", word(name), word(value, "+-/:")));
  return fmt::format("{} = {}{}({})", join(node.results), node.is_const ? "const " : "",
                     word(node.op), join(arguments));
}

bool opens_block(const Graph& graph, size_t node) {
  const uint32_t block = graph.nodes[node].block;
  return block != 0 && (node == 0 || graph.nodes[node - 1].block != block);
}

bool closes_block(const Graph& graph, size_t node) {
  const uint32_t block = graph.nodes[node].block;
  return block != 0 && (node + 1 == graph.nodes.size() || graph.nodes[node + 1].block != block);
}

/// In a label Graphviz gives a meaning to backslashes and to HTML's entities.
std::string dot_string(std::string_view text) {
  std::string out = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') out += '\\';
    if (c == '&') {
      out += "&amp;";
    } else {
      out += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    }
  }
  return out + '"';
}

}  // namespace

std::string to_text(const Graph& graph, const Registry& registry) {
  constexpr size_t kWidth = 100;
  std::vector<std::string> inputs;
  for (const Graph::Input& input : graph.inputs) inputs.push_back(declaration(input));
  std::string list = join(inputs);
  if (list.size() > kWidth) list = "\n  " + join(inputs, ",\n  ") + "\n";
  std::string text =
      fmt::format("graph {}({}) -> ({}) {{\n", word(graph.name), list, join(graph.outputs));
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    if (opens_block(graph, i)) text += "  fused {\n";
    text +=
        (graph.nodes[i].block != 0 ? "    " : "  ") + call_text(graph.nodes[i], registry) + '\n';
    if (closes_block(graph, i)) text += "  }\n";
  }
  return text + "}\n";
}

std::string to_dot(const Graph& graph, const Registry& registry) {
  const Types types(graph, registry);
  const Uses uses(graph, registry);
  std::string text = fmt::format("digraph {} {{\n  node [shape=box];\n", dot_string(graph.name));
  std::string edges;
  const auto connect = [&](const std::string& value, const std::string& to) {
    const size_t maker = uses[value].maker;
    const bool is_input = maker == Uses::kNoNode;
    edges += fmt::format("  {} -> {} [label={}];\n",
                         is_input ? dot_string("in " + value) : fmt::format("n{}", maker), to,
                         dot_string(is_input ? "" : to_string(types[value].type)));
  };
  for (const Graph::Input& input : graph.inputs) {
    text += fmt::format("  {} [shape=ellipse, label={}];\n", dot_string("in " + input.name),
                        dot_string(declaration(input)));
  }
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Graph::Node& node = graph.nodes[i];
    if (opens_block(graph, i)) text += fmt::format("  subgraph cluster{} {{\n  label=fused;\n", i);
    text += fmt::format("  n{} [label={}];\n", i, dot_string(call_text(node, registry)));
    if (closes_block(graph, i)) text += "  }\n";
    for (const auto& [name, operand] : node.operands) {
      if (!operand.is_number()) connect(operand.value, fmt::format("n{}", i));
    }
  }
  for (const std::string& output : graph.outputs) {
    const std::string id = dot_string("out " + output);
    text += fmt::format("  {} [shape=doubleoctagon, label={}];\n", id, dot_string(output));
    connect(output, id);
  }
  return text + edges + "}\n";
}

}  // namespace heddle
