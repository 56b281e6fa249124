#include "heddle/graph/detail/tuning.hpp"

#include <algorithm>

#include "heddle/codegen/codegen.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/runtime/detail/tuning_table.hpp"
#include "heddle/support/strings.hpp"
#include "run/binder.hpp"

namespace heddle::detail::inline graph {
namespace {

/// A named dimension is given by its size class alone, so that its name does not matter.
std::string with_classes(const TensorType& type) {
  std::vector<std::string> dims;
  for (const Dim& dim : type.shape)
    dims.push_back(fmt::format("{}{}", dim.is_named() ? "~" : "", dim.size));
  return fmt::format("{}[{}]", to_string(type.element), join(dims, ","));
}

}  // namespace

std::string tuning_key(const OpEntry& op, const OpCall& planned) {
  std::vector<std::string> arguments, results;
  for (const auto& [name, type] : planned.inputs)
    arguments.push_back(fmt::format("{}: {}", name, with_classes(type)));
  for (const auto& [name, value] : planned.attributes.all()) {
    // An attribute that a later version adds must not hide the entries of an earlier one.
    const auto spec = std::ranges::find(op.attributes, name, &AttributeSpec::name);
    if (spec == op.attributes.end() || spec->default_value != value)
      arguments.push_back(fmt::format("{}={}", name, value));
  }
  for (const TensorType& type : planned.outputs) results.push_back(with_classes(type));

  return fmt::format("{}({}) -> {}{}", op.id, join(arguments), join(results),
                     op.revision.empty() ? "" : ", library " + op.revision);
}

std::string why_not_tuned(const OpEntry& op, const OpCall& call) {
  if (!op.schedules) return "it has only one schedule";
  if (call.attributes.has("batch_invariant") && call.attributes.flag("batch_invariant"))
    return "under batch_invariant all sizes must share the rule's schedule";
  return {};
}

std::optional<Schedule> tuned_schedule(const Device& device, const OpEntry& op,
                                       const OpCall& planned) try {
  if (!why_not_tuned(op, planned).empty()) return std::nullopt;
  const std::optional<std::string> text = tuning_of(device).find(tuning_key(op, planned));
  if (!text) return std::nullopt;
  const Target& target = device.target();
  Schedule schedule = choose_schedule(op, planned, target, parse_schedule(*text));
  for (const Program& program : build(op, planned, target, schedule, {})) legalise(program, target);
  return schedule;
} catch (const Error&) {
  return std::nullopt;
}

Commands launches_of(const Device& device, const OpEntry& op, const OpCall& call,
                     const Schedule& schedule, const Named<Tensor>& operands,
                     const Named<int64_t>& sizes) {
  Named<Tensor> inputs, outputs;
  for (const auto& [name, tensor] : operands)
    (call.has(name) ? inputs : outputs).emplace(name, tensor);
  return Binder(device, StepGraph::of(std::make_shared<const OpEntry>(op), call),
                {.schedule = schedule, .sizes = sizes})
      .bind(inputs, outputs, {})
      .graph.commands;
}

}  // namespace heddle::detail::inline graph
