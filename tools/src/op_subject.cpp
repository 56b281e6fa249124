#include "subject.hpp"

#include <algorithm>

#include "heddle/conformance/detail/results.hpp"
#include "heddle/conformance/detail/valid_indices.hpp"
#include "heddle/graph/detail/repack.hpp"
#include "heddle/ir/detail/fail.hpp"

namespace heddle::tools {

using detail::reject;

OpSubject::OpSubject(const Options& options)
    : Subject(options), schedule(schedule_of(options)), constants(options.constants) {
  std::optional<Program> program;
  if (is_hd_file(options.subject)) program = read_program(options.subject);
  op = program ? program_as_op(*program) : registry.find(options.subject);
  if (!options.passes.empty())
    reject("--pass applies to graphs, and {} is not one", options.subject);
  if (!options.weights.empty())
    reject("--weights applies to graphs, and {} is not one", options.subject);
  const bool convolves = std::ranges::count(op.attributes, "kernel", &AttributeSpec::name) != 0;

  Attributes attributes;
  if (options.inputs.empty() && !program) take_golden_case(attributes);
  take_inputs(options.inputs, convolves ? "w" : "");
  for (const std::string& argument : options.settings) take_setting(argument, attributes);
  for (const std::string& argument : options.outputs) {
    const std::string name = split_assignment("--out", argument).first;
    if (std::ranges::count(op.optional_outputs, name) != 0) attributes.set(name, "true");
  }
  if (program) {
    for (const auto& [name, type] : declared_inputs(*program, attributes))
      inputs.try_emplace(name, Input{type});
  }
  take_conversions(options.conversions);
  if (convolves && inputs.contains("w")) prepare_kernel(attributes);
  for (const std::string& name : constants) {
    check_given("--constant " + name, name);
    if (std::ranges::count(op.outputs, name) != 0)
      reject("--constant {}: {} updates it", name, op.id);
  }

  Named<TensorType> types;
  for (const auto& [name, input] : inputs) types.emplace(name, input.converted_type());
  call = op.resolve(types, attributes, registry.formats);
  for (const auto& input : call.inputs) check_bounds(input.second.shape);

  std::vector<Graph::Input> declared;
  for (const OperandSpec& input : op.inputs) {
    if (call.has(input.name)) declared.push_back({input.name, call.input(input.name)});
  }
  declare(op.id, declared);
}

void OpSubject::prepare_kernel(Attributes& attributes) {
  Input& weights = inputs.at("w");
  if (weights.convert_to && weights.convert_to->format() != nullptr) weights.flatten_kernel();
  if (!weights.kernel.empty() && !attributes.has("kernel"))
    attributes.set("kernel", weights.kernel);
}

void OpSubject::take_golden_case(Attributes& attributes) {
  const std::vector<Case> cases = detail::cases_of(op);
  const auto golden =
      std::ranges::find_if(cases, [](const Case& candidate) { return !candidate.golden.empty(); });
  if (golden == cases.end()) return;
  for (const Case::Input& input : golden->inputs)
    inputs.emplace(input.name, Input{parse_type(input.type, registry.formats), input.data});
  attributes = golden->attributes;
  sizes = golden->sizes;
}

void OpSubject::take_setting(std::string_view argument, Attributes& attributes) {
  const auto assignment = split_assignment("--set", argument);
  const bool is_dimension = std::ranges::any_of(inputs, [&](const auto& input) {
    return std::ranges::count(input.second.type.shape, assignment.first, &Dim::name) != 0;
  });
  if (is_dimension) return take_size(argument);
  attributes.set(assignment.first, assignment.second);
}

Named<std::vector<double>> OpSubject::valid_indices() const {
  const OpCall sized =
      op.resolve(sized_types(), op.with_sizes(call.attributes, sizes), call.formats);
  return detail::valid_indices(op, sized, seed_);
}

OpCall OpSubject::call_for(const Target& target) const {
  OpCall changed = call;
  for (const std::string& name : constants)
    changed.inputs.at(name).element = detail::repacked_operand(op, call, name, target);
  return changed;
}

}  // namespace heddle::tools
