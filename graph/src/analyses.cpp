#include <algorithm>
#include <cmath>
#include <deque>
#include <unordered_set>
#include <utility>

#include "heddle/graph/passes.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"
#include "name_index.hpp"
#include "passes/passes.hpp"

namespace heddle {
namespace {

using detail::reject;

/// Among integers a number is one too, if that type holds it.
Scalar type_of_number(double number, const OpEntry& op, const Named<TensorType>& operands) {
  for (const OperandSpec& spec : op.inputs) {
    const auto found = operands.find(spec.name);
    if (found == operands.end() || found->second.element == boolean) continue;
    const Scalar type = found->second.element.scalar();
    return is_integer(type) && rounded_to(type, number) == number ? type : f32;
  }
  return f32;
}

void use_known(TensorType& type, const Named<Dim>& dims) {
  for (Dim& dim : type.shape) {
    if (const auto known = dims.find(dim.name); known != dims.end()) dim = known->second;
  }
}

}  // namespace

struct Types::State {
  struct KnownCall {
    Call call;
    std::vector<uint32_t> results;
  };

  struct Known {
    uint32_t number;  ///< Among `values`, where all states of one type are alike.
    const Value* value;
  };

  void add(const Graph::Input& input);
  void add(const Graph::Node& node);
  bool contains(const std::string& value) const {
    return value_names.find(value) < value_names.size();
  }
  void check_new_name(const std::string& name) const;
  const Known& find(const std::string& value) const;
  void define(const std::string& name, uint32_t number, const std::string& state);
  uint32_t intern(Value value);
  std::string key_of(const Graph::Node& node) const;
  KnownCall resolve(const Graph::Node& node, const OpEntry& op);
  /// The op as passes must see it in a call that keeps a format: with kernels of its own.
  const OpEntry& without_value(const OpEntry& op);

  const Registry* registry = nullptr;
  // A model repeats its layers, so equal values and equal calls are each held and checked once.
  detail::NameIndex value_names, value_keys, call_keys;
  std::deque<Value> values, states;
  std::deque<KnownCall> calls;
  Named<OpEntry> built_ops;
  std::vector<Known> value_of;    ///< By name.
  std::vector<uint32_t> call_of;  ///< By node.
  uint32_t dims_changes = 0;
  Named<Dim> dims;
  std::unordered_set<std::string> constant_dims;  ///< Those that a `const` input gives.
};

void Types::State::check_new_name(const std::string& name) const {
  const auto is_allowed = [](char c) { return detail::is_identifier_character(c) || c == '.'; };
  if (!detail::is_identifier(name.substr(0, 1)) || !std::ranges::all_of(name, is_allowed) ||
      detail::parse_real(name)) {
    reject(
        "'{}' cannot name a value: use a letter or an underscore, then also digits and dots, "
        "and not inf or nan",
        name);
  }
  if (contains(name)) reject("'{}' is defined twice", name);
  constexpr size_t kMostValues = 1 << 20;
  if (value_names.size() >= kMostValues)
    reject("the graph is past the limit of {} inputs and results", kMostValues);
}

void Types::State::add(const Graph::Input& input) {
  check_new_name(input.name);
  validate(input.type);
  for (const Dim& dim : input.type.shape) {
    if (!dim.is_named()) continue;
    if (input.kind == Graph::Kind::constant) constant_dims.insert(dim.name);
    const auto [known, is_new] = dims.try_emplace(dim.name, dim);
    if (is_new || dim.bound < known->second.bound) ++dims_changes;
    known->second.bound = std::min(known->second.bound, dim.bound);
  }
  const char* state = input.kind == Graph::Kind::state ? "any" : "";
  define(input.name, intern({input.type, input.kind == Graph::Kind::constant, state}), input.name);
}

void Types::State::define(const std::string& name, uint32_t number, const std::string& state) {
  const Value& alike = values[number];
  value_of.push_back({number, alike.state.empty() ? &alike
                                                  : &states.emplace_back(
                                                        Value{alike.type, alike.is_const, state})});
  value_names.add(name);
}

uint32_t Types::State::intern(Value value) {
  std::string key = fmt::format("{} {} {}", to_string(value.type), value.is_const, value.state);
  for (const Dim& dim : value.type.shape) {
    if (dim.is_named()) key += fmt::format(" {} {}", dim.size, dim.multiple_of);
  }
  const size_t number = value_keys.add(key);
  if (number == values.size()) values.push_back(std::move(value));
  return uint32_t(number);
}

std::string Types::State::key_of(const Graph::Node& node) const {
  std::string key;
  const auto add_number = [&](auto number) {
    key.append(reinterpret_cast<const char*>(&number), sizeof(number));
  };
  const auto add_text = [&](const std::string& text) {
    add_number(uint32_t(text.size()));
    key += text;
  };
  add_number(dims_changes);
  add_number(node.is_const);
  add_number(uint32_t(node.operands.size()));
  add_text(node.op);
  for (const auto& [name, operand] : node.operands) {
    add_text(name);
    add_number(operand.is_number());
    add_number(operand.is_number() ? operand.number : double(find(operand.value).number));
  }
  for (const auto& [name, value] : node.attributes.all()) {
    add_text(name);
    add_text(value);
  }
  return key;
}

void Types::State::add(const Graph::Node& node) try {
  const OpEntry& op = registry->find(node.op);
  const std::vector<std::string> outputs = op.outputs_for(node.attributes);
  if (node.results.size() != outputs.size())
    reject("{} gives {}, so it needs as many names", op.id, detail::join(outputs));
  for (const std::string& result : node.results) {
    check_new_name(result);
    if (std::ranges::count(node.results, result) > 1) reject("'{}' is defined twice", result);
  }
  const std::string key = key_of(node);
  if (call_keys.find(key) == calls.size()) calls.push_back(resolve(node, op));
  const KnownCall& known = calls[call_of.emplace_back(call_keys.add(key))];
  for (size_t i = 0; i < node.results.size(); ++i) {
    const auto updated = node.operands.find(outputs[i]);
    define(node.results[i], known.results[i],
           updated == node.operands.end() ? "" : find(updated->second.value).value->state);
  }
} catch (const Error& error) {
  detail::fail(error.kind(), "at '{}': {}", detail::join(node.results), error.what());
}

const OpEntry& Types::State::without_value(const OpEntry& op) {
  OpEntry& built = built_ops.try_emplace(op.id, op).first->second;
  built.value = nullptr;
  built.view = nullptr;
  return built;
}

Types::State::KnownCall Types::State::resolve(const Graph::Node& node, const OpEntry& op) {
  Named<TensorType> given;
  for (const auto& [name, operand] : node.operands) {
    if (operand.is_number()) continue;
    const Value& value = *find(operand.value).value;
    use_known(given[name] = value.type, dims);
    if (node.is_const && !value.is_const) reject("it is const, and '{}' is not", operand.value);
  }
  Named<TensorType> numbers;
  for (const auto& [name, operand] : node.operands) {
    if (operand.is_number()) numbers[name] = {type_of_number(operand.number, op, given), {}};
  }
  given.merge(numbers);
  OpCall call = op.resolve(std::move(given), node.attributes, registry->formats, dims);

  for (const auto& [text, dim] : call.attributes.dims) {
    Named<Dim> names;
    if (node.is_const) dim.add_names(names);
    for (const auto& each : names) {
      if (!constant_dims.contains(each.first))
        reject("it is const, and each call gives '{}'", each.first);
    }
  }
  std::vector<uint32_t> results;
  for (const std::string& output : op.outputs_for(call.attributes)) {
    const auto updated = node.operands.find(output);
    const bool updates = updated != node.operands.end();
    if (updates &&
        (updated->second.is_number() || find(updated->second.value).value->state.empty()))
      reject("{} updates '{}' in place, so that must be a state input", op.id, updated->first);
    results.push_back(intern({call.outputs[results.size()], node.is_const, updates ? "any" : ""}));
  }
  const bool is_built = op.value && op.build && call.outputs[0].element.format() != nullptr;
  return {{is_built ? &without_value(op) : &op, std::move(call)}, results};
}

const Types::State::Known& Types::State::find(const std::string& value) const {
  if (const size_t found = value_names.find(value); found < value_names.size())
    return value_of[found];
  std::vector<std::string> names = value_names.names();
  std::ranges::sort(names);
  reject("there is no value '{}'. {}", value, detail::suggest(value, names));
}

Types::Types(const Registry& registry) : state_(std::make_unique<State>()) {
  state_->registry = &registry;
}

Types::Types(const Graph& graph, const Registry& registry) : Types(registry) {
  for (const Graph::Input& input : graph.inputs) add(input);
  for (Value& value : state_->values) use_known(value.type, state_->dims);
  for (Value& value : state_->states) use_known(value.type, state_->dims);
  for (const Graph::Node& node : graph.nodes) add(node);
  std::unordered_set<std::string_view> outputs;
  for (const std::string& output : graph.outputs) {
    if (!contains(output))
      reject("the output '{}' is never defined. {}", output,
             detail::suggest(output, state_->value_names.names()));
    if (!outputs.insert(output).second) reject("'{}' is an output twice", output);
  }
}

Types::Types(Types&&) noexcept = default;
Types& Types::operator=(Types&&) noexcept = default;
Types::~Types() = default;

void Types::add(const Graph::Input& input) { state_->add(input); }
void Types::add(const Graph::Node& node) { state_->add(node); }
bool Types::contains(const std::string& value) const { return state_->contains(value); }

const Types::Value& Types::operator[](const std::string& value) const {
  return *state_->find(value).value;
}

const Types::Call& Types::node(size_t index) const {
  if (index >= state_->call_of.size()) reject("the graph has no node {}", index);
  return state_->calls[state_->call_of[index]].call;
}

struct Uses::State {
  detail::NameIndex names;
  std::vector<Value> values;
  std::vector<size_t> users;  ///< Those of all values, end to end.
};

Uses::Uses(const Graph& graph, const Registry& /*registry*/) {
  struct Tally {
    size_t count = 0, last_user = kNoNode;
  };
  std::vector<Tally> tallies;
  const auto state = std::make_shared<State>();
  std::vector<Value>& values = state->values;
  values.reserve(graph.inputs.size() + graph.nodes.size());
  const auto number_of = [&](const std::string& name) {
    const size_t number = state->names.add(name);
    values.resize(state->names.size());
    tallies.resize(state->names.size());
    return number;
  };
  std::vector<std::pair<size_t, size_t>> reads;  // The value and the node.
  for (const Graph::Input& input : graph.inputs) number_of(input.name);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const auto& [name, operand] : graph.nodes[i].operands) {
      if (operand.is_number()) continue;
      const size_t value = number_of(operand.value);
      if (std::exchange(tallies[value].last_user, i) == i) continue;
      ++tallies[value].count;
      reads.emplace_back(value, i);
    }
    for (const std::string& result : graph.nodes[i].results) values[number_of(result)].maker = i;
  }
  for (const std::string& output : graph.outputs) values[number_of(output)].is_output = true;

  state->users.resize(reads.size());
  std::vector<size_t> next(values.size());
  for (size_t value = 0, start = 0; value < values.size(); start += tallies[value++].count)
    values[value].users =
        std::span(state->users).subspan(next[value] = start, tallies[value].count);
  for (const auto& [value, node] : reads) state->users[next[value]++] = node;
  state_ = state;
}

const Uses::Value& Uses::operator[](const std::string& value) const {
  const size_t number = state_->names.find(value);
  if (number == state_->names.size()) reject("there is no value '{}'", value);
  return state_->values[number];
}

namespace detail::inline graph {

bool names_a_size(const Attributes& attributes) {
  return std::ranges::any_of(attributes.dims,
                             [](const auto& dim) { return dim.second.is_named(); });
}

bool updates_in_place(const Graph::Node& node, const OpEntry& op) {
  return std::ranges::any_of(
      op.outputs, [&](const std::string& output) { return node.operands.contains(output); });
}

StateOrder::StateOrder(const Graph& graph, const Registry& registry) {
  for (const Graph::Input& input : graph.inputs) {
    if (input.kind == Graph::Kind::state) states_[input.name] = input.name;
  }
  for (size_t i = 0; i < graph.nodes.size() && !states_.empty(); ++i) {
    const Graph::Node& node = graph.nodes[i];
    const std::vector<std::string>& outputs = registry.find(node.op).outputs;
    for (size_t result = 0; result < outputs.size(); ++result) {
      const auto updated = node.operands.find(outputs[result]);
      if (updated == node.operands.end()) continue;
      const std::string state = states_.at(updated->second.value);
      updates_[state].push_back(i);
      states_[node.results[result]] = state;
    }
  }
}

size_t StateOrder::updates_before(const std::string& value, size_t node) const {
  const auto state = states_.find(value);
  const auto updates = state == states_.end() ? updates_.end() : updates_.find(state->second);
  if (updates == updates_.end()) return 0;
  return std::ranges::lower_bound(updates->second, node) - updates->second.begin();
}

}  // namespace detail::inline graph
}  // namespace heddle
