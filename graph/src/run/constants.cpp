#include "run/constants.hpp"

#include <algorithm>

#include "fusion/blocks.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"
#include "run/binder.hpp"

namespace heddle {
namespace {

using namespace detail;

uint64_t bytes_of(const Tensor& tensor) {
  uint64_t bytes = 0;
  for (const Tensor::PlaneView& plane : tensor.planes())
    bytes += uint64_t(plane.view.count()) * size_of(plane.view.type);
  return bytes;
}

/// For each constant value.
Named<std::string> recipes_of(const Graph& graph, const std::vector<Step>& steps) {
  Named<std::string> recipes;
  for (const Graph::Input& input : graph.inputs) {
    if (input.kind == Graph::Kind::constant) recipes[input.name] = input.name;
  }
  for (const Step& step : steps) {
    if (!step.is_const) continue;
    const Graph::Node& node = graph.nodes[step.first];
    std::string text = call_key(*step.op, step.call);
    for (const auto& [name, value] : node.attributes.all())
      text += fmt::format(" {}={}", name, digest(value));
    for (const auto& [name, operand] : node.operands)
      text += fmt::format(" {}={}:{}", name, operand.is_number() ? "" : recipes[operand.value],
                          operand.number);
    for (size_t i = 0; i < step.outputs.size(); ++i)
      recipes[step.outputs[i]] = fmt::format("{} {}", digest(text), i);
  }
  return recipes;
}

/// A result that is all of an operand, seen another way, shares its memory.
BoundGraph run_once(const Device& device, const Step& step, const Named<Tensor>& operands) try {
  StepGraph graph = StepGraph::of(step.op, step.call);
  for (Graph::Input& input : graph.inputs) input.kind = Graph::Kind::constant;
  BoundGraph bound = Binder(device, std::move(graph), {operands}).bind({}, {}, {}).graph;
  // Waiting lets each operand go before the next is uploaded.
  if (bound.commands.size() > 0) device.submit(bound.commands).wait();
  return bound;
} catch (const Error& error) {
  // Some formats are quantised on the host only.
  const Element& element = step.call.outputs[0].element;
  if (error.kind() != ErrorKind::input || step.op->id != "quant.quantize" ||
      element.format()->scheme() != nullptr)
    throw;
  const HostTensor converted = operands.at("x").download(device).convert(element);
  return {.outputs = {{step.op->outputs[0], Tensor::upload(device, converted)}}};
}

}  // namespace

Constants::Constants(Device device) : state_(new State{std::move(device)}) {}

void Constants::add(std::string_view name, Tensor tensor) { state_->add(name, std::move(tensor)); }
void Constants::add(std::string_view name, HostTensor tensor) {
  state_->add(name, std::move(tensor));
}

void Constants::State::add(std::string_view name, std::variant<Tensor, HostTensor> tensor) {
  const std::scoped_lock lock(mutex);
  if (!given.emplace(name, std::move(tensor)).second)
    reject("there already is a constant '{}'", name);
}

const TensorType& Constants::State::type_of(const std::string& name) const {
  if (!given.contains(name)) {
    std::vector<std::string> names;
    for (const auto& known : given) names.push_back(known.first);
    reject("the constant '{}' is not given. {}", name, suggest(name, names));
  }
  return std::visit([](const auto& tensor) -> const TensorType& { return tensor.type(); },
                    given.at(name));
}

Constants::State::Held Constants::State::upload(const std::string& name) const {
  const auto* host = std::get_if<HostTensor>(&given.at(name));
  const Tensor tensor =
      host != nullptr ? Tensor::upload(device, *host) : std::get<Tensor>(given.at(name));
  return {tensor, {{name, bytes_of(tensor)}}};
}

void Constants::State::compute(const Step& step, const Named<std::string>& recipes,
                               Named<Held>& values) const {
  Named<Tensor> operands;
  for (const auto& [operand, value] : step.inputs) {
    if (!values.contains(value)) values.emplace(value, upload(value));
    operands.emplace(operand, values.at(value).tensor);
  }
  const BoundGraph bound = run_once(device, step, operands);
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    Held result{bound.outputs.at(step.output_name(i))};
    const Buffer& own = result.tensor.planes()[0].buffer;
    const bool is_view = std::ranges::any_of(operands, [&](const auto& operand) {
      return operand.second.planes()[0].buffer.overlaps(own);
    });
    if (!is_view) result.memory[recipes.at(step.outputs[i])] = bytes_of(result.tensor);
    for (const auto& [operand, value] : step.inputs) {
      if (is_view)
        result.memory.insert(values.at(value).memory.begin(), values.at(value).memory.end());
    }
    values.emplace(step.outputs[i], std::move(result));
  }
}

Named<Constants::State::Held> Constants::State::resolve(const Graph& graph,
                                                        const std::vector<Step>& steps) {
  const Named<std::string> recipes = recipes_of(graph, steps);
  constexpr size_t kAlways = SIZE_MAX;
  // The last step that needs each constant. Those that calls read are always needed.
  Named<size_t> last_use;
  Named<Held> values;
  const auto need = [&](const std::string& value, size_t step) {
    if (!recipes.contains(value)) return;
    last_use[value] = std::max(last_use[value], step);
    if (held.contains(recipes.at(value))) values.emplace(value, held.at(recipes.at(value)));
  };
  const auto is_missing = [&](const std::string& value) {
    return last_use.contains(value) && !values.contains(value);
  };
  for (const std::string& output : graph.outputs) need(output, kAlways);
  for (size_t i = steps.size(); i-- > 0;) {
    if (steps[i].is_const && std::ranges::none_of(steps[i].outputs, is_missing)) continue;
    for (const auto& [name, value] : steps[i].inputs) need(value, steps[i].is_const ? i : kAlways);
  }
  for (size_t i = 0; i < steps.size(); ++i) {
    if (!steps[i].is_const || std::ranges::none_of(steps[i].outputs, is_missing)) continue;
    compute(steps[i], recipes, values);
    for (const auto& [name, value] : steps[i].inputs) {
      if (last_use.at(value) == i) values.erase(value);
    }
  }
  Named<Held> read;
  for (const auto& [value, step] : last_use) {
    if (step != kAlways) continue;
    const Held made = values.contains(value) ? values.at(value) : upload(value);
    read.emplace(value, held.emplace(recipes.at(value), made).first->second);
  }
  return read;
}

}  // namespace heddle
