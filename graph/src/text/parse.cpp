#include <algorithm>

#include "heddle/graph/detail/steps.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/scanner.hpp"
#include "text/arguments.hpp"

namespace heddle {
namespace {

using namespace detail;

class Parser {
 public:
  Parser(Scanner& in, const Registry& registry) : in_(in), registry_(registry), types_(registry) {}

  Graph parse() {
    header();
    while (!in_.accept('}')) statement();
    in_.end_line();
    if (in_.peek() != '\0') in_.unexpected("the end of the file");
    in_.blame(start_);
    verify(graph_, registry_);
    return std::move(graph_);
  }

 private:
  void header() {
    in_.skip_blank_lines();
    if (in_.accept_word("heddle")) {
      if (const uint32_t version = in_.number(); version != kGraphTextVersion) {
        reject("this file has version {} of the text form, and this heddle reads version {}",
               version, kGraphTextVersion);
      }
      in_.end_line();
    }
    if (in_.peek_word() == "program") reject("this file holds a program, not a graph");
    start_ = in_.token_start();
    if (!in_.accept_word("graph")) in_.unexpected("'graph'");
    graph_.name = word_or_string("the graph's name");
    list([&] { input(); });
    in_.skip_blank_lines();
    if (!in_.accept('-') || !in_.accept('>')) in_.unexpected("'->'");
    list([&] { graph_.outputs.emplace_back(in_.word("an output's name")); });
    in_.skip_blank_lines();
    in_.expect('{');
    in_.skip_blank_lines();
  }

  /// Items in parentheses, which may span lines.
  template <class Item>
  void list(const Item& item) {
    in_.expect('(');
    for (in_.skip_blank_lines(); !in_.accept(')'); in_.skip_blank_lines()) {
      item();
      in_.skip_blank_lines();
      if (!in_.accept(',') && in_.peek() != ')') in_.unexpected("',' or ')'");
    }
  }

  std::string word_or_string(std::string_view what) {
    return in_.peek() == '"' ? in_.string() : std::string(in_.word(what));
  }

  void input() {
    Graph::Input input{std::string(in_.word("an input's name"))};
    const size_t start = in_.token_start();
    in_.expect(':');
    if (in_.accept_word("const")) {
      input.kind = Graph::Kind::constant;
    } else if (in_.accept_word("state")) {
      input.kind = Graph::Kind::state;
    }
    input.type = parse_type(in_.until(",)"), registry_.formats);
    in_.blame(start);
    types_.add(input);
    graph_.inputs.push_back(std::move(input));
  }

  void statement() {
    const std::string first = word_or_string("a value's name or '}'");
    const size_t start = in_.token_start();
    if (first == "fused" && in_.accept('{')) {
      if (block_ != 0) reject("a fused block cannot hold another");
      block_ = ++blocks_;
      for (in_.skip_blank_lines(); !in_.accept('}');) statement();
      block_ = 0;
    } else {
      Graph::Node node = call(first);
      in_.blame(start);
      name_updates(node);
      types_.add(node);
      graph_.nodes.push_back(std::move(node));
    }
    if (in_.peek() != '}') in_.end_line();
  }

  Graph::Node call(const std::string& first) {
    Graph::Node node{.op = first, .block = block_};
    if (in_.peek() != '(') {
      node.results = {first};
      while (in_.accept(',')) node.results.emplace_back(in_.word("a value's name"));
      in_.expect('=');
      node.is_const = in_.accept_word("const");
      node.op = word_or_string("an op's id");
    }
    const OpEntry& op = registry_.find(node.op);
    std::vector<GraphBuilder::Argument> arguments;
    list([&] { argument(op, arguments, node.attributes); });
    node.operands = name_operands(op, arguments);
    return node;
  }

  void argument(const OpEntry& op, std::vector<GraphBuilder::Argument>& arguments,
                Attributes& attributes) {
    const std::string first = word_or_string("an operand or an attribute");
    const size_t start = in_.token_start();
    if (!in_.accept('=')) return arguments.push_back(operand("", first, start));
    if (std::ranges::count(op.inputs, first, &OperandSpec::name) != 0) {
      const std::string text(in_.word("a value or a number"));
      return arguments.push_back(operand(first, text, in_.token_start()));
    }
    in_.blame(start);
    check_attribute(op, first);
    if (attributes.has(first)) reject("the attribute '{}' is given twice", first);
    if (in_.peek() == ',' || in_.peek() == ')') in_.unexpected("the attribute's value");
    attributes.set(first, in_.peek() == '"' ? in_.string() : std::string(in_.until(",) \t")));
  }

  static void check_attribute(const OpEntry& op, const std::string& name) {
    std::vector<std::string> known;
    for (const OperandSpec& spec : op.inputs) known.push_back(spec.name);
    for (const AttributeSpec& spec : op.attributes) known.push_back(spec.name);
    if (std::ranges::count(known, name) == 0)
      reject("{} has no operand or attribute '{}'. {}", op.id, name, suggest(name, known));
  }

  GraphBuilder::Argument operand(const std::string& name, const std::string& text, size_t start) {
    if (const std::optional<double> number = parse_real(text)) return {name, *number};
    in_.blame(start);
    return {name, GraphBuilder::Value{text, types_[text].type}};
  }

  /// An update in place needs no name for its result, and may repeat that of the state.
  void name_updates(Graph::Node& node) const {
    const std::vector<std::string>& outputs = registry_.find(node.op).outputs;
    const auto updated = node.operands.find(outputs[0]);
    if (outputs.size() != 1 || updated == node.operands.end()) return;
    const std::string& state = updated->second.value;
    if (node.results.empty()) node.results = {state};
    if (node.results[0] != state) return;
    for (size_t turn = graph_.nodes.size(); types_.contains(node.results[0]); ++turn)
      node.results[0] = fmt::format("{}.updated{}", state, turn);
  }

  Scanner& in_;
  const Registry& registry_;
  Types types_;
  Graph graph_;
  size_t start_ = 0;
  uint32_t block_ = 0, blocks_ = 0;
};

}  // namespace

Graph parse_graph(std::string_view text, const Registry& registry, std::string_view source_name) {
  Scanner in(text);
  try {
    return Parser(in, registry).parse();
  } catch (const Error& error) {
    fail(error.kind(), "{}:{}: {}", source_name, in.place(), error.what());
  }
}

bool detail::is_graph_text(std::string_view text) try {
  Scanner in(text);
  in.skip_blank_lines();
  if (in.accept_word("heddle")) in.until("");
  in.skip_blank_lines();
  return in.peek_word() == "graph";
} catch (const Error&) {
  return false;
}

}  // namespace heddle
