#include <algorithm>

#include "heddle/graph/detail/steps.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/scanner.hpp"
#include "heddle/support/strings.hpp"
#include "text/lets.hpp"
#include "text/version.hpp"
#include "writer.hpp"

namespace heddle {
namespace {

using namespace detail;

/// Reads one graph, which may call those before it.
class Parser {
 public:
  Parser(Scanner& in, const Registry& registry, const Lets& lets, const Named<Graph>& earlier)
      : in_(in),
        lets_(lets),
        earlier_(earlier),
        start_(in.token_start()),
        writer_(registry, word_or_string("the graph's name")) {}

  Graph parse() {
    header();
    while (!in_.accept('}')) statement();
    in_.end_line();
    in_.blame(start_);
    verify(writer_.graph, writer_.registry);
    return std::move(writer_.graph);
  }

 private:
  static constexpr uint32_t kDeepestCall = 128;

  /// What stands between a call's parentheses.
  struct Given {
    GraphWriter::Arguments arguments;
    Attributes attributes;
  };

  void header() {
    list([&] { input(); });
    in_.skip_blank_lines();
    if (!in_.accept('-') || !in_.accept('>')) in_.unexpected("'->'");
    list([&] { writer_.graph.outputs.emplace_back(in_.word("an output's name")); });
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
    input.type = parse_type(lets_.type(in_.until(",)")), writer_.registry.formats);
    in_.blame(start);
    writer_.input(input);
  }

  void statement() {
    std::string first = word_or_string("a value's name or '}'");
    const size_t start = in_.token_start();
    if (first == "fused" && in_.accept('{')) {
      if (block_ != 0) reject("a fused block cannot hold another");
      block_ = writer_.new_block();
      for (in_.skip_blank_lines(); !in_.accept('}');) statement();
      block_ = 0;
    } else {
      std::vector<std::string> results;
      is_const_ = false;
      if (in_.peek() != '(') {
        results = {first};
        while (in_.accept(',')) results.emplace_back(in_.word("a value's name"));
        in_.expect('=');
        is_const_ = in_.accept_word("const");
        first = word_or_string("an op's id");
      }
      call(first, results, start);
    }
    if (in_.peek() != '}') in_.end_line();
  }

  std::vector<std::string> call(const std::string& callee, std::vector<std::string> results,
                                size_t start) {
    if (++depth_ > kDeepestCall) reject("calls nest more than {} deep", kDeepestCall);
    const auto graph = earlier_.find(callee);
    const OpEntry* op = graph == earlier_.end() ? &writer_.registry.find(callee) : nullptr;
    if (op == nullptr && (block_ != 0 || is_const_))
      reject("a call of the graph {} cannot be const or fused", callee);
    Given given;
    list([&] { argument(op, given); });
    --depth_;
    in_.blame(start);
    if (op == nullptr)
      return writer_.call(graph->second, given.arguments,
                          given.attributes.has("scope") ? given.attributes.text("scope") : "",
                          std::move(results));
    if (depth_ > 0) results.resize(op->outputs_for(given.attributes).size());
    name_updates(*op, given.arguments, results);
    return writer_.call({std::move(results), op->id, {}, given.attributes, is_const_, block_},
                        given.arguments);
  }

  /// Of an op, or without one of a graph.
  void argument(const OpEntry* op, Given& given) {
    const std::string name = word_or_string("an operand or an attribute");
    const size_t start = in_.token_start();
    if (!in_.accept('=')) return given.arguments.push_back(operand("", name, start));
    const bool is_operand = op != nullptr
                                ? std::ranges::count(op->inputs, name, &OperandSpec::name) != 0
                                : name != "scope";
    const bool is_attribute =
        op != nullptr ? std::ranges::count(op->attributes, name, &AttributeSpec::name) != 0
                      : name == "scope";
    // A number is the attribute, where an operand has its name.
    if (is_operand && (!is_attribute || !number_in(in_.peek_word()))) {
      const std::string text(in_.word("a value or a number"));
      return given.arguments.push_back(operand(name, text, in_.token_start()));
    }
    in_.blame(start);
    if (!is_attribute) refuse(*op, name);
    if (given.attributes.has(name)) reject("the attribute '{}' is given twice", name);
    if (in_.peek() == ',' || in_.peek() == ')') in_.unexpected("the attribute's value");
    given.attributes.set(name,
                         in_.peek() == '"' ? in_.string() : lets_.attribute(in_.until(",) \t")));
  }

  [[noreturn]] static void refuse(const OpEntry& op, const std::string& name) {
    std::vector<std::string> known;
    for (const OperandSpec& spec : op.inputs) known.push_back(spec.name);
    for (const AttributeSpec& spec : op.attributes) known.push_back(spec.name);
    reject("{} has no operand or attribute '{}'. {}", op.id, name, suggest(name, known));
  }

  std::optional<double> number_in(std::string_view word) const {
    return writer_.types.contains(std::string(word)) ? std::nullopt : parse_real(lets_.word(word));
  }

  GraphBuilder::Argument operand(const std::string& name, const std::string& text, size_t start) {
    if (in_.peek() == '(') {
      in_.blame(start);
      const std::vector<std::string> results = call(text, {}, start);
      if (results.empty()) reject("the graph {} has no output", text);
      return {name, writer_.value(results[0])};
    }
    if (const std::optional<double> number = number_in(text)) return {name, *number};
    in_.blame(start);
    return {name, writer_.value(text)};
  }

  /// An update in place needs no name for its result, and may repeat that of the state.
  void name_updates(const OpEntry& op, const GraphWriter::Arguments& arguments,
                    std::vector<std::string>& results) const {
    for (size_t i = 0; i < op.outputs.size() && i <= results.size(); ++i) {
      const std::string state = value_given(op, arguments, op.outputs[i]);
      if (state.empty()) continue;
      if (i == results.size()) results.push_back(state);
      if (results[i] != state) continue;
      for (size_t turn = writer_.graph.nodes.size(); writer_.types.contains(results[i]); ++turn)
        results[i] = fmt::format("{}.updated{}", state, turn);
    }
  }

  static std::string value_given(const OpEntry& op, const GraphWriter::Arguments& arguments,
                                 const std::string& operand) {
    auto next = op.inputs.begin();
    for (const GraphBuilder::Argument& argument : arguments) {
      const bool goes_by_position = argument.name.empty() && next != op.inputs.end();
      if ((goes_by_position ? (next++)->name : argument.name) == operand)
        return argument.operand.value;
    }
    return "";
  }

  Scanner& in_;
  const Lets& lets_;
  const Named<Graph>& earlier_;
  size_t start_;
  GraphWriter writer_;
  uint32_t block_ = 0, depth_ = 0;
  bool is_const_ = false;
};

void read_version(Scanner& in) {
  in.skip_blank_lines();
  if (!in.accept_word("heddle")) return;
  if (const uint32_t version = in.number(); version != kGraphTextVersion)
    reject("this file has version {} of the text form, and this heddle reads version {}", version,
           kGraphTextVersion);
  in.end_line();
}

void read_let(Scanner& in, Lets& lets, Named<std::string>& settings) {
  const std::string name(in.word("a name"));
  in.expect('=');
  const std::string_view written = in.until("");
  const auto given = settings.extract(name);
  lets.define(name, given ? std::string_view(given.mapped()) : written);
  in.end_line();
}

Graph read_graphs(Scanner& in, const Registry& registry, Named<std::string>& settings) {
  read_version(in);
  if (in.peek_word() == "program") reject("this file holds a program, not a graph");
  Lets lets;
  Named<Graph> earlier;
  for (;;) {
    while (in.accept_word("let")) read_let(in, lets, settings);
    if (!in.accept_word("graph"))
      in.unexpected(earlier.empty() ? "'graph'" : "'graph' or the end of the file");
    const size_t start = in.token_start();
    Graph graph = Parser(in, registry, lets, earlier).parse();
    const bool is_last = in.peek() == '\0';
    in.blame(start);
    if (earlier.contains(graph.name) || (!is_last && registry.ops().contains(graph.name)))
      reject("there already is a graph or an op '{}'", graph.name);
    if (is_last) return graph;
    earlier.emplace(std::string(graph.name), std::move(graph));
  }
}

}  // namespace

Graph detail::parse_graph_taking(std::string_view text, const Registry& registry,
                                 std::string_view source_name, Named<std::string>& settings) {
  Scanner in(text);
  try {
    return read_graphs(in, registry, settings);
  } catch (const Error& error) {
    fail(error.kind(), "{}:{}: {}", source_name, in.place(), error.what());
  }
}

Graph parse_graph(std::string_view text, const Registry& registry, std::string_view source_name,
                  const Named<std::string>& settings) {
  Named<std::string> unused = settings;
  Graph graph = parse_graph_taking(text, registry, source_name, unused);
  if (!unused.empty()) reject("{} has no let '{}'", source_name, unused.begin()->first);
  return graph;
}

bool detail::is_graph_text(std::string_view text) try {
  Scanner in(text);
  in.skip_blank_lines();
  if (in.accept_word("heddle")) in.until("");
  in.skip_blank_lines();
  return in.peek_word() == "graph" || in.peek_word() == "let";
} catch (const Error&) {
  return false;
}

}  // namespace heddle
