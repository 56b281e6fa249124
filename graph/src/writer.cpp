#include "writer.hpp"

#include <algorithm>
#include <map>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"

namespace heddle::detail::inline graph {
namespace {

/// Gives the arguments that go by position the names of the operands.
template <class Spec>
Named<Graph::Operand> name_operands(const std::string& callee, const std::vector<Spec>& specs,
                                    const GraphWriter::Arguments& arguments) {
  Named<Graph::Operand> operands;
  size_t position = 0;
  for (const GraphBuilder::Argument& argument : arguments) {
    if (argument.name.empty() && position == specs.size())
      reject("{} takes at most {} operands", callee, specs.size());
    const std::string& name = argument.name.empty() ? specs[position++].name : argument.name;
    if (!operands.emplace(name, argument.operand).second)
      reject("{}: the operand '{}' is given twice", callee, name);
  }
  return operands;
}

}  // namespace

/// One call of a graph.
class GraphWriter::Inliner {
 public:
  Inliner(GraphWriter& writer, const Graph& callee, std::string scope)
      : writer_(writer), callee_(callee), scope_(std::move(scope)) {}

  void take_arguments(Named<Graph::Operand> given) {
    std::vector<std::string> names;
    for (const Graph::Input& input : callee_.inputs) {
      names.push_back(input.name);
      if (auto found = given.extract(input.name)) bind(input, found.mapped());
    }
    if (!given.empty())
      reject("it has no input '{}'. {}", given.begin()->first,
             suggest(given.begin()->first, names));
    for (const Graph::Input& input : callee_.inputs) {
      if (!values_.contains(input.name)) pass_on(input);
    }
  }

  std::vector<std::string> add_nodes(std::vector<std::string> results) {
    if (results.size() > callee_.outputs.size()) reject("it gives only {}", join(callee_.outputs));
    results.resize(callee_.outputs.size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (values_.contains(callee_.outputs[i]))
        reject("its output '{}' is one of its inputs", callee_.outputs[i]);
      if (results[i].empty()) results[i] = scope_ + "." + callee_.outputs[i];
      values_[callee_.outputs[i]] = {results[i]};
    }
    std::map<uint32_t, uint32_t> blocks;
    for (Graph::Node node : callee_.nodes) {
      for (auto& [name, operand] : node.operands)
        operand = operand.is_number() ? operand : values_.at(operand.value);
      for (std::string& result : node.results)
        result = values_.try_emplace(result, Graph::Operand{fmt::format("{}.{}", scope_, result)})
                     .first->second.value;
      if (node.block != 0 && !blocks.contains(node.block)) blocks[node.block] = writer_.new_block();
      node.block = blocks[node.block];
      rename_sizes(node);
      writer_.types.add(node);
      writer_.graph.nodes.push_back(std::move(node));
    }
    return results;
  }

 private:
  void bind(const Graph::Input& input, const Graph::Operand& operand) {
    values_[input.name] = operand;
    const TensorType given = operand.is_number() ? TensorType{input.type.element, {}}
                                                 : writer_.types[operand.value].type;
    const auto fits = [&](const Dim& wanted, const Dim& dim) {
      return dim.may_equal(wanted.is_named() ? sizes_.try_emplace(wanted.name, dim).first->second
                                             : wanted);
    };
    if (is_float(given.element.scalar()) != is_float(input.type.element.scalar()) ||
        !std::ranges::equal(input.type.shape, given.shape, fits))
      reject("its input '{}' is {}, and is given {}", input.name, to_string(input.type),
             to_string(given));
  }

  /// Makes it an input of the caller.
  void pass_on(Graph::Input input) {
    if (input.kind == Graph::Kind::input) reject("its input '{}' is needed", input.name);
    for (Dim& dim : input.type.shape)
      dim = sizes_.contains(dim.name) ? simple_size(dim.name, input.name) : dim;
    input.name = (values_[input.name] = {scope_ + "." + input.name}).value;
    const auto earlier =
        writer_.types.contains(input.name)
            ? std::ranges::find(writer_.graph.inputs, input.name, &Graph::Input::name)
            : writer_.graph.inputs.end();
    if (earlier == writer_.graph.inputs.end() || earlier->type != input.type ||
        earlier->kind != input.kind)
      writer_.input(input);
  }

  const Dim& simple_size(std::string_view name, std::string_view user) const {
    const Dim& size = sizes_.find(name)->second;
    if (size.expression)
      reject("'{}' uses the size '{}', which is {} here, and must be a number or a name", user,
             name, size.name);
    return size;
  }

  void rename_sizes(Graph::Node& node) const {
    for (const AttributeSpec& spec : writer_.registry.find(node.op).attributes) {
      if (spec.sizes == AttributeSpec::Sizes::none || !node.attributes.has(spec.name)) continue;
      const std::string_view text = node.attributes.text(spec.name);
      const bool is_one = spec.sizes == AttributeSpec::Sizes::one;

      std::vector<std::string> parts;
      for (const std::string_view part :
           is_one ? std::vector{text} : node.attributes.parts(spec.name)) {
        if (!sizes_.contains(part)) {
          parts.emplace_back(part);
          continue;
        }
        const Dim& size = simple_size(part, spec.name);
        parts.push_back(size.is_named() ? size.name : std::to_string(size.size));
      }
      node.attributes.set(spec.name, is_one ? parts[0] : Attributes::list(parts));
    }
  }

  GraphWriter& writer_;
  const Graph& callee_;
  std::string scope_;
  // What the callee's names stand for.
  Named<Graph::Operand> values_;
  Named<Dim> sizes_;
};

std::string GraphWriter::made_up_name(const std::string& op) {
  std::string stem = op.substr(op.rfind('.') + 1);
  if (!is_identifier(stem)) stem = "value";
  std::string name;
  while (name.empty() || types.contains(name)) name = fmt::format("{}.{}", stem, ++made_up_);
  return name;
}

void GraphWriter::input(const Graph::Input& input) {
  types.add(input);
  graph.inputs.push_back(input);
}

std::vector<std::string> GraphWriter::call(Graph::Node node, const Arguments& arguments) {
  const OpEntry& op = registry.find(node.op);
  if (!op.joined_by.empty() && arguments.size() > op.inputs.size())
    return call_in_groups(op, std::move(node), arguments);
  for (std::string& name : node.results) {
    if (name.empty()) name = made_up_name(op.id);
  }
  op.ask_for_outputs(node.results.size(), node.attributes);
  node.operands = name_operands(op.id, op.inputs, arguments);
  types.add(node);
  return graph.nodes.emplace_back(std::move(node)).results;
}

std::vector<std::string> GraphWriter::call_in_groups(const OpEntry& op, Graph::Node node,
                                                     const Arguments& arguments) {
  Graph::Node part = node;
  part.results = {""};
  const auto element_of = [&](const GraphBuilder::Argument& argument) {
    return argument.operand.is_number() ? f32 : types[argument.operand.value].type.element;
  };
  const bool is_mixed =
      std::ranges::adjacent_find(arguments, std::not_equal_to(), element_of) != arguments.end();
  Arguments parts;

  for (auto first = arguments.begin(); first != arguments.end();) {
    const auto end = first + std::min(std::ssize(op.inputs), arguments.end() - first);
    parts.emplace_back(value(call(part, {first, end})[0]));
    // Only the first of all operands decides what floats are rounded to.
    if (is_mixed && is_float(element_of(arguments[0]).scalar()) && !node.attributes.has("dtype"))
      part.attributes.set("dtype", "f32");

    first = end;
  }
  node.op = op.joined_by;
  return call(std::move(node), parts);
}

std::vector<std::string> GraphWriter::call(const Graph& callee, const Arguments& arguments,
                                           std::string scope,
                                           std::vector<std::string> results) try {
  if (scope.empty())
    scope = results.empty() || results[0].empty() ? made_up_name(callee.name) : results[0];
  Inliner inliner(*this, callee, std::move(scope));
  inliner.take_arguments(name_operands("it", callee.inputs, arguments));
  return inliner.add_nodes(std::move(results));
} catch (const Error& error) {
  fail(error.kind(), "in the graph {}: {}", callee.name, error.what());
}

}  // namespace heddle::detail::inline graph
