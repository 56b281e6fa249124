#include "op_subject.hpp"

#include <algorithm>

#include "heddle/conformance/detail/valid_indices.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"
#include "registry.hpp"

namespace heddle::tools {

using detail::reject;

std::optional<Schedule> schedule_of(const Options& options) {
  return options.schedule.empty() ? std::nullopt : std::optional(parse_schedule(options.schedule));
}

bool has_operand_options(const Options& options) {
  return !options.inputs.empty() || !options.conversions.empty() || !options.settings.empty() ||
         !options.constants.empty() || !options.schedule.empty() || !options.passes.empty();
}

bool is_device_id(std::string_view name) {
  const std::string_view kind = detail::split(name, ':')[0];
  return kind == "vulkan" || kind == "reference" || kind == "cuda" || kind == "cuda-sim";
}

Target target_named(const std::string& name) {
  return is_device_id(name) ? Device::open(name).target() : find_target(name);
}

OpSubject::OpSubject(const Options& options)
    : operands(options.seed), schedule(schedule_of(options)), constants(options.constants) {
  const Registry registry = registry_of(options);
  operands.formats = registry.formats;
  std::optional<Program> program;
  if (is_hd_file(options.subject)) program = read_program(options.subject);
  op = program ? program_as_op(*program) : registry.find(options.subject);
  if (!options.passes.empty())
    reject("--pass applies to graphs, and {} is not one", options.subject);
  const bool convolves = std::ranges::count(op.attributes, "kernel", &AttributeSpec::name) != 0;

  Attributes attributes;
  if (options.inputs.empty() && !program) take_golden_case(attributes);
  operands.take_inputs(options.inputs, convolves ? "w" : "");
  for (const std::string& argument : options.settings) take_setting(argument, attributes);
  if (program) {
    for (const auto& [name, type] : declared_inputs(*program, attributes))
      operands.inputs.try_emplace(name, Operands::Input{type});
  }
  operands.take_conversions(options.conversions);
  if (convolves && operands.inputs.contains("w")) prepare_kernel(attributes);
  for (const std::string& name : constants) operands.check_given("--constant " + name, name);

  Named<TensorType> types;
  for (const auto& [name, input] : operands.inputs) types.emplace(name, input.converted_type());
  call = op.resolve(types, attributes, operands.formats);
  for (const auto& input : call.inputs) operands.check_bounds(input.second.shape);
}

void OpSubject::prepare_kernel(Attributes& attributes) {
  Operands::Input& weights = operands.inputs.at("w");
  if (weights.convert_to && weights.convert_to->format() != nullptr) weights.flatten_kernel();
  if (!weights.kernel.empty() && !attributes.has("kernel"))
    attributes.set("kernel", weights.kernel);
}

void OpSubject::take_golden_case(Attributes& attributes) {
  const std::vector<Case> cases = op.cases ? op.cases() : std::vector<Case>();
  const auto golden =
      std::ranges::find_if(cases, [](const Case& candidate) { return !candidate.golden.empty(); });
  if (golden == cases.end()) return;
  for (const Case::Input& input : golden->inputs)
    operands.inputs.emplace(input.name,
                            Operands::Input{parse_type(input.type, operands.formats), input.data});
  attributes = golden->attributes;
  operands.sizes = golden->sizes;
}

void OpSubject::take_setting(std::string_view argument, Attributes& attributes) {
  const auto assignment = split_assignment("--set", argument);
  const bool is_dimension = std::ranges::any_of(operands.inputs, [&](const auto& input) {
    return std::ranges::count(input.second.type.shape, assignment.first, &Dim::name) != 0;
  });
  if (is_dimension) return operands.take_size(argument);
  attributes.set(assignment.first, assignment.second);
}

Named<std::vector<double>> OpSubject::valid_indices() const {
  const OpCall sized = op.resolve(operands.sized_types(), call.attributes, call.formats);
  return detail::valid_indices(op, sized, operands.seed());
}

OpCall OpSubject::call_for(const Target& target) const {
  OpCall changed = call;
  for (const std::string& name : constants)
    changed.inputs.at(name).element = repacked_element(call.input(name).element, target);
  return changed;
}

std::string OpSubject::signature() const {
  std::vector<std::string> parts;
  for (const OperandSpec& input : op.inputs) {
    if (call.has(input.name))
      parts.push_back(fmt::format("{}: {}", input.name, to_string(call.input(input.name))));
  }
  return fmt::format("{}({})", op.id, detail::join(parts));
}

}  // namespace heddle::tools
