#include "subject.hpp"

#include <algorithm>
#include <filesystem>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/strings.hpp"
#include "heddle/ops/ops.hpp"
#include "heddle/tensor/files.hpp"
#include "output.hpp"

namespace heddle::tools {
namespace {

using detail::reject;

/// `FILE[:TENSOR]`, split after the longest prefix that is a file. Both may hold colons.
std::optional<std::pair<std::string, std::string>> find_file(const std::string& text) {
  for (size_t end = text.size(); end != 0 && end != std::string::npos;
       end = text.rfind(':', end - 1)) {
    std::error_code ignored;
    if (std::filesystem::exists(text.substr(0, end), ignored))
      return std::pair(text.substr(0, end), text.substr(std::min(end + 1, text.size())));
  }
  return std::nullopt;
}

/// A GPTQ layer's bytes do not tell its version, so `--as` may. They do tell all the rest.
std::string with_gptq_version(const std::string& held, const std::string& asked) {
  const auto has = [](const std::string& name, const char* part) {
    return name.find(part) != name.npos;
  };
  const auto stem = [](const std::string& name) {
    return name.substr(0, std::min(name.find("/v2"), name.find("/g_idx")));
  };
  if (stem(held) != stem(asked))
    reject("--as cannot make {0} of a {1} layer. It can say that it is {1} or {1}/v2", asked,
           stem(held));
  return stem(held) + (has(asked, "/v2") ? "/v2" : "") + (has(held, "/g_idx") ? "/g_idx" : "");
}

}  // namespace

std::pair<std::string, std::string> split_assignment(std::string_view option,
                                                     std::string_view argument) {
  const size_t sign = argument.find('=');
  if (sign == 0 || sign == argument.npos || sign + 1 == argument.size())
    reject("{} takes NAME=VALUE, not '{}'", option, argument);
  return {std::string(argument.substr(0, sign)), std::string(argument.substr(sign + 1))};
}

std::optional<Schedule> schedule_of(const Options& options) {
  return options.schedule.empty() ? std::nullopt : std::optional(parse_schedule(options.schedule));
}

bool has_operand_options(const Options& options) {
  return !options.inputs.empty() || !options.conversions.empty() || !options.settings.empty() ||
         !options.constants.empty() || !options.schedule.empty();
}

bool is_device_id(std::string_view name) {
  const std::string_view kind = detail::split(name, ':')[0];
  return kind == "vulkan" || kind == "reference" || kind == "cuda" || kind == "cuda-sim";
}

Subject::Subject(const Options& options)
    : schedule(schedule_of(options)), constants(options.constants), seed_(options.seed) {
  std::optional<Program> program;
  if (is_program_file(options.subject)) program = read_program(options.subject);
  op = program ? program_as_op(*program) : builtin_ops().find(options.subject);

  Attributes attributes;
  if (options.inputs.empty() && !program) take_golden_case(attributes);
  for (const std::string& argument : options.inputs) take_input(argument);
  for (const std::string& argument : options.settings) take_setting(argument, attributes);
  if (program) {
    for (const auto& [name, type] : declared_inputs(*program, attributes))
      inputs_.try_emplace(name, Input{type});
  }
  for (const std::string& argument : options.conversions) take_conversion(argument);
  for (const auto& [name, input] : inputs_) {
    if (!input.note.empty()) note(input.note);
  }
  if (inputs_.contains("w") && is_kernel("w")) prepare_kernel(inputs_.at("w"), attributes);
  for (const std::string& name : constants) {
    if (!inputs_.contains(name)) reject("--constant {0}: there is no --in {0}", name);
  }

  Named<TensorType> types;
  for (const auto& [name, input] : inputs_)
    types.emplace(name,
                  TensorType{input.convert_to.value_or(input.type.element), input.type.shape});
  call = op.resolve(types, attributes, formats_);
  for (const auto& input : call.inputs) {
    for (const Dim& dim : input.second.shape) {
      if (sizes.contains(dim.name) && sizes.at(dim.name) > dim.bound)
        reject("the dimension {} cannot be {}", to_string(dim), sizes.at(dim.name));
    }
  }
}

bool Subject::is_kernel(std::string_view operand) const {
  return operand == "w" && std::ranges::count(op.attributes, "kernel", &AttributeSpec::name) != 0;
}

void Subject::flatten_kernel(Input& weights) {
  const TensorType whole = weights.type;
  if (whole.rank() < 3 || whole.has_names()) return;
  std::vector<std::string> sizes;
  int64_t rest = whole.dim(1).size;
  for (const Dim& dim : std::span(whole.shape).subspan(2)) {
    sizes.push_back(to_string(dim));
    rest *= dim.size;
  }
  weights.kernel = detail::join(sizes, "x");
  weights.type.shape = {whole.dim(0), rest};
  if (!weights.data) return;
  weights.type.element = f32;
  weights.data = [whole, data = weights.data](const TensorType& flat, uint64_t seed) {
    return HostTensor::from_values(flat, data(whole, seed).values());
  };
}

void Subject::prepare_kernel(Input& weights, Attributes& attributes) {
  if (weights.convert_to && weights.convert_to->format() != nullptr) flatten_kernel(weights);
  if (!weights.kernel.empty() && !attributes.has("kernel"))
    attributes.set("kernel", weights.kernel);
}

void Subject::take_golden_case(Attributes& attributes) {
  const std::vector<Case> cases = op.cases ? op.cases() : std::vector<Case>();
  const auto golden =
      std::ranges::find_if(cases, [](const Case& candidate) { return !candidate.golden.empty(); });
  if (golden == cases.end()) return;
  for (const Case::Input& input : golden->inputs)
    inputs_.emplace(input.name, Input{parse_type(input.type, formats_), input.data});
  attributes = golden->attributes;
  sizes = golden->sizes;
}

void Subject::take_input(std::string_view argument) {
  const auto [name, value] = split_assignment("--in", argument);
  if (inputs_.contains(name)) reject("--in {} is given twice", name);
  try {
    if (const auto found = find_file(value)) {
      const TensorFile file(found->first, formats_);
      const HostTensor tensor = file.read(found->second);
      const std::string& change = file.entry(found->second).note;
      // The type may be relabelled before the data is asked for.
      const auto data = [tensor](const TensorType& type, uint64_t) {
        return HostTensor(type, tensor.planes());
      };
      inputs_.emplace(name,
                      Input{tensor.type(), data, {}, change.empty() ? "" : value + ": " + change});
    } else if (const size_t open = value.find('['); open != std::string::npos && is_kernel(name)) {
      // Its blocks need not fit its last axis, so the element and the shape are read apart.
      Input weights{{parse_element(value.substr(0, open), formats_),
                     parse_type("f32" + value.substr(open)).shape}};
      if (weights.type.element.format() != nullptr) flatten_kernel(weights);
      validate(weights.type);
      inputs_.emplace(name, weights);
    } else if (open != std::string::npos) {
      inputs_.emplace(name, Input{parse_type(value, formats_)});
    } else {
      reject("'{}' is neither a file nor a type such as f32[1,576]", value);
    }
  } catch (const Error& error) {
    detail::fail(error.kind(), "--in {}: {}", name, error.what());
  }
}

void Subject::take_conversion(std::string_view argument) {
  const auto [name, text] = split_assignment("--as", argument);
  if (!inputs_.contains(name)) reject("--as {}: there is no --in {}", argument, name);
  Input& input = inputs_.at(name);
  const Element element = parse_element(text, formats_);
  const std::string held = to_string(input.type.element);
  if (!held.starts_with("gptq") || !text.starts_with("gptq")) {
    input.convert_to = element;
    return;
  }
  input.type.element = parse_element(with_gptq_version(held, to_string(element)), formats_);
  input.note.clear();
}

void Subject::take_setting(std::string_view argument, Attributes& attributes) {
  const auto assignment = split_assignment("--set", argument);
  const std::string& name = assignment.first;
  const bool is_dimension = std::ranges::any_of(inputs_, [&](const auto& input) {
    return std::ranges::count(input.second.type.shape, name, &Dim::name) != 0;
  });
  if (!is_dimension) return attributes.set(name, assignment.second);
  const std::optional<int64_t> size = detail::parse_integer(assignment.second);
  if (!size || *size < 0 || *size > kMaxDim)
    reject("--set {}: a dimension is a number from 0 to {}", argument, kMaxDim);
  sizes[name] = *size;
}

OpCall Subject::call_for(const Target& target) const {
  OpCall changed = call;
  for (const std::string& name : constants)
    changed.inputs.at(name).element = repacked_element(call.input(name).element, target);
  return changed;
}

Named<HostTensor> Subject::load_inputs() const {
  Named<HostTensor> tensors;
  for (const auto& [name, input] : inputs_) {
    for (const Dim& dim : input.type.shape) {
      if (dim.is_named() && !sizes.contains(dim.name))
        reject("'{0}' has the dimension '{1}'. Give it a value with --set {1}=N", name, dim.name);
    }
    const HostTensor tensor = make_input(name, input.type, input.data, sizes, seed_);
    tensors.emplace(name, input.convert_to ? tensor.convert(*input.convert_to) : tensor);
  }
  return tensors;
}

std::string Subject::signature() const {
  std::vector<std::string> operands;
  for (const OperandSpec& input : op.inputs) {
    if (call.has(input.name))
      operands.push_back(fmt::format("{}: {}", input.name, to_string(call.input(input.name))));
  }
  return fmt::format("{}({})", op.id, detail::join(operands));
}

}  // namespace heddle::tools
