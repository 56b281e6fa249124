#include "heddle/registry/op.hpp"

#include <algorithm>
#include <array>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"

namespace heddle {
namespace {

using detail::reject;

template <class Spec>
const Spec& find_spec(const std::vector<Spec>& specs, const std::string& name,
                      std::string_view what) {
  std::vector<std::string> names;
  for (const Spec& spec : specs) {
    if (names.emplace_back(spec.name) == name) return spec;
  }
  reject("there is no {} '{}'. {}", what, name, detail::suggest(name, names));
}

template <class Value>
void check_operands(const OpEntry& op, const Named<Value>& given, const Attributes& attributes) {
  for (const auto& operand : given) find_spec(op.inputs, operand.first, "operand");
  for (const OperandSpec& spec : op.inputs) {
    const bool is_replaced = attributes.has(spec.replaced_by);
    if (is_replaced && given.contains(spec.name))
      reject("operand '{}' and attribute '{}' cannot both be given", spec.name, spec.replaced_by);
    if (!spec.optional && !is_replaced && !given.contains(spec.name))
      reject("operand '{}' ({}) is needed", spec.name, spec.help);
  }
}

/// `f16` for `float16`. What is no type is left for the attribute's own check.
std::string usual_name(const std::string& type) try {
  return parse_scalar(type) ? type : to_string(parse_element(type));
} catch (const Error&) {
  return type;
}

Attributes with_defaults(const OpEntry& op, Attributes attributes) {
  if (attributes.has("dtype")) attributes.set("dtype", usual_name(attributes.text("dtype")));
  for (const auto& [name, value] : attributes.all()) {
    const std::vector<std::string>& choices = find_spec(op.attributes, name, "attribute").choices;
    if (!choices.empty() && std::ranges::count(choices, value) == 0)
      reject("attribute '{}' cannot be '{}'. {}", name, value, detail::suggest(value, choices));
  }
  for (const AttributeSpec& spec : op.attributes) {
    if (!attributes.has(spec.name) && !spec.default_value.empty())
      attributes.set(spec.name, spec.default_value);
  }
  return attributes;
}

/// Makes every use of a name carry the tightest bound and the largest divisor of any use.
void unify_names(Named<TensorType>& inputs) {
  Named<Dim> merged;
  for (const auto& [operand, type] : inputs) {
    for (const Dim& dim : type.shape) {
      if (!dim.is_named()) continue;
      Dim& all = merged.try_emplace(dim.name, dim).first->second;
      all.bound = std::min(all.bound, dim.bound);
      const Format* format = &dim == &type.shape.back() ? type.element.format() : nullptr;
      all.multiple_of = std::max(
          {all.multiple_of, dim.multiple_of, format != nullptr ? format->block_length() : 1});
    }
  }
  for (auto& [operand, type] : inputs) {
    for (Dim& dim : type.shape) dim = dim.is_named() ? merged.at(dim.name) : dim;
  }
}

std::vector<std::string_view> sizes_in(const Attributes& attributes, const AttributeSpec& spec) {
  if (spec.sizes == AttributeSpec::Sizes::none || !attributes.has(spec.name)) return {};
  const std::string_view text = attributes.text(spec.name);
  return spec.sizes == AttributeSpec::Sizes::one ? std::vector{text} : attributes.parts(spec.name);
}

bool is_expression(std::string_view size) { return size.starts_with('('); }

std::string with_values(std::string_view expression, const Named<int64_t>& sizes) {
  std::string text;
  while (!expression.empty()) {
    const auto* const end = std::ranges::find_if_not(expression, detail::is_identifier_character);
    const std::string_view word =
        expression.substr(0, std::max<size_t>(end - expression.data(), 1));
    const auto fixed = sizes.find(word);
    text += fixed == sizes.end() ? std::string(word) : std::to_string(fixed->second);
    expression.remove_prefix(word.size());
  }
  return text;
}

Dim evaluated(std::string_view expression, const Named<Dim>& own, const Named<Dim>& others) {
  return parse_size(expression, [&](std::string_view name) {
    for (const auto* names : {&own, &others}) {
      if (const auto found = names->find(name); found != names->end()) return found->second;
    }
    reject("in '{}', no size is named '{}'", expression, name);
  });
}

void look_up_names(const OpEntry& op, OpCall& call, const Named<Dim>& others) {
  call.attributes.dims.clear();
  for (const AttributeSpec& spec : op.attributes) {
    for (const std::string_view size : sizes_in(call.attributes, spec)) {
      Named<Dim> known;
      for (const auto& [operand, type] : call.inputs) {
        for (const Dim& dim : type.shape) dim.add_names(known);
      }
      if (spec.sizes != AttributeSpec::Sizes::list) known.insert(others.begin(), others.end());
      if (const size_t sign = size.find('='); sign != size.npos) {
        const int64_t value = detail::parse_integer(size.substr(sign + 1)).value_or(-1);
        if (value >= 0 && value <= kMaxDim) known.emplace(size, value);
      }
      if (is_expression(size)) known.emplace(size, evaluated(size, known, others));
      if (const auto found = known.find(size); found != known.end())
        call.attributes.dims.insert(*found);
    }
  }
}

/// The output's own extents size the grid, so that a wrong `value` cannot write past it.
Source in_shape(const Source& result, const Extents& shape) {
  if (result.shape().size() != shape.size())
    reject("`value` gave {} axes, and `infer` {}", result.shape().size(), shape.size());
  bool is_same = true;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Extent& own = result.shape()[axis];
    if (own.constant >= 0 && shape[axis].constant >= 0 && own.constant != shape[axis].constant)
      reject("`value` gave axis {} a size of {}, and `infer` {}", axis, own.constant,
             shape[axis].constant);
    is_same = is_same && own.value.id() == shape[axis].value.id();
  }
  return is_same ? result : result.view(shape, [](const Coords& at) { return at; }, true);
}

/// Passes look these operands up by name.
void check_traits(const OpEntry& op) {
  using enum OpTraits::Kind;
  const OpTraits::Kind kind = op.traits.kind;
  std::string operands =
      kind == other                                                                  ? ""
      : kind == where                                                                ? "cond a b"
      : kind == linear || kind == convolution || kind == expert_linear               ? "x w"
      : kind == attention || kind == multi_head_attention || kind == flash_attention ? "q k v"
      : kind == add || kind == mul || kind == div || kind == matmul                  ? "a b"
                                                                                     : "x";
  if (!op.traits.activation.empty()) operands += " x";
  for (const std::string_view name : detail::split(operands, ' ')) {
    if (!name.empty() && std::ranges::count(op.inputs, name, &OperandSpec::name) == 0)
      reject("op '{}' needs an operand '{}' to have its traits", op.id, name);
  }
}

void settle_origins(std::vector<OperandSpec>& inputs) {
  using enum OperandSpec::Origin;
  std::vector<OperandSpec> kept;
  for (OperandSpec spec : inputs) {
    const bool is_shared = std::ranges::count(inputs, spec.name, &OperandSpec::name) > 1;
    if (is_shared && spec.origin != fresh) continue;
    if (spec.origin == fresh) spec.origin = is_shared ? redeclared : registered;
    kept.push_back(std::move(spec));
  }
  inputs = std::move(kept);
}

/// What `validate` can only check of numbers.
void require_valid(Constraints& constraints, const std::string& name, const TensorType& type) {
  validate(type);
  if (!type.has_names()) return;
  const std::string subject = fmt::format("'{}' is {}, and ", name, to_string(type));
  for (const Dim& dim : type.shape) {
    if (dim.expression)
      constraints.require(at_most(dim, kMaxDim),
                          fmt::format("{}has an axis past {}", subject, kMaxDim));
  }
  if (const Format* format = type.element.format()) {
    constraints.require(divides(format->block_length(), type.dim(-1)),
                        fmt::format("{}needs a last axis that is a multiple of {}", subject,
                                    format->block_length()));
  }
}

}  // namespace

const TensorType& OpCall::input(std::string_view operand) const {
  const auto found = inputs.find(operand);
  if (found == inputs.end()) reject("operand '{}' is needed", operand);
  return found->second;
}

Precision OpCall::precision() const {
  return attributes.text("precision") == "fast" ? Precision::fast : Precision::exact;
}

std::vector<std::string> OpEntry::outputs_for(const Attributes& given) const {
  std::vector<std::string> names = outputs;
  std::ranges::copy_if(optional_outputs, std::back_inserter(names), [&](const std::string& name) {
    return given.has(name) && given.flag(name);
  });
  return names;
}

void OpEntry::ask_for_outputs(size_t count, Attributes& given) const {
  for (const std::string& name : optional_outputs) {
    if (outputs_for(given).size() < count && !given.has(name)) given.set(name, "true");
  }
}

OpCall OpEntry::resolve(Named<TensorType> operands, const Attributes& given, const Formats& formats,
                        const Named<Dim>& dims) const try {
  check_operands(*this, operands, given);
  OpCall call{std::move(operands), with_defaults(*this, given), {}, formats};
  Constraints constraints{call};
  for (const auto& [name, type] : call.inputs) require_valid(constraints, name, type);
  unify_names(call.inputs);
  look_up_names(*this, call, dims);
  for (const OperandSpec& spec : inputs) {
    if (spec.origin == OperandSpec::Origin::redeclared) call.redeclared.push_back(spec.name);
  }
  call.outputs = infer(call, constraints);
  const std::vector<std::string> names = outputs_for(call.attributes);
  if (call.outputs.size() != names.size())
    reject("inference gave {} outputs, and the op declares {}", call.outputs.size(), names.size());
  if (call.attributes.has("dtype")) {
    if (call.outputs[0].element.format() != nullptr || call.has(outputs[0]))
      reject("dtype cannot change '{}', which is {}", outputs[0], to_string(call.outputs[0]));
    call.outputs[0].element = parse_element(call.attributes.text("dtype"));
  }
  for (size_t i = 0; i < names.size(); ++i) require_valid(constraints, names[i], call.outputs[i]);
  call.constraints = std::move(constraints.kept);
  return call;
} catch (const Error& error) {
  detail::fail(error.kind(), "{}: {}", id, error.what());
}

Attributes OpEntry::with_sizes(const Attributes& given, const Named<int64_t>& sizes) const {
  Attributes sized = given;
  sized.dims.clear();
  for (const AttributeSpec& spec : attributes) {
    std::vector<std::string> parts;
    for (const std::string_view size : sizes_in(given, spec)) {
      const auto fixed = sizes.find(size);
      const bool is_fixed = fixed != sizes.end() && given.dims.contains(size);
      parts.push_back(is_fixed              ? fmt::format("{}={}", size, fixed->second)
                      : is_expression(size) ? with_values(size, sizes)
                                            : std::string(size));
    }
    if (parts.empty()) continue;
    const bool is_one = spec.sizes == AttributeSpec::Sizes::one;
    sized.set(spec.name, is_one ? parts[0] : Attributes::list(parts));
  }
  return sized;
}

std::vector<Program> OpEntry::programs(const BuildContext& context) const {
  if (build && (!value || context.call.outputs.at(0).element.format() != nullptr))
    return build(context);
  if (!value || outputs.empty()) reject("'{}' has no kernel", id);
  Builder builder(id);
  Named<Source> sources;
  for (const OperandSpec& input : inputs) {
    if (context.call.has(input.name))
      sources.emplace(input.name, context.source(builder, input.name));
  }
  const Source result = value(sources, context.call.attributes);
  const Sink y = context.sink(builder, outputs[0]);
  copy(in_shape(result, y.shape()), y);
  return {builder.finish()};
}

Source OpEntry::apply(const Named<Source>& operands, const Attributes& given) const try {
  if (!value) reject("it has kernels of its own, so it cannot be part of another");
  check_operands(*this, operands, given);
  const Source result = value(operands, with_defaults(*this, given));
  return {result.builder(), result.type(), result.shape(), result.longest_run(),
          [result, name = id](const Coords& coords, uint32_t count) {
            Codes codes;
            result.builder().region(name, [&] { codes = result.load_codes(coords, count)[0]; });
            return codes;
          }};
} catch (const Error& error) {
  detail::fail(error.kind(), "{}: {}", id, error.what());
}

void Registry::add(OpEntry entry) {
  if (ops_.contains(entry.id)) reject("there already is an op '{}'", entry.id);
  if (entry.id.empty() || entry.outputs.empty() || !entry.infer || (!entry.value && !entry.build)) {
    reject("op '{}' needs an id, an output, `infer`, and one of `value` and `build`", entry.id);
  }
  if (entry.value && (entry.inputs.empty() || entry.outputs.size() != 1))
    reject("op '{}' has `value`, so it needs an input and exactly one output", entry.id);
  std::vector<AttributeSpec> common;
  for (const std::string& name : entry.optional_outputs)
    common.push_back({name, fmt::format("also give the output '{}'", name), "", {"false", "true"}});
  common.insert(
      common.end(),
      {
          {"dtype",
           "another type for the output",
           "",
           {"f32", "f16", "bf16", "i32", "u32", "i8", "u8"}},
          {"precision", "fast allows operands to be rounded further", "exact", {"exact", "fast"}},
          {"batch_invariant",
           "a row's bits do not depend on the other rows",
           "false",
           {"false", "true"}},
      });
  for (const AttributeSpec& spec : common) {
    // A copy of a registered entry has them already.
    if (std::ranges::count(entry.attributes, spec.name, &AttributeSpec::name) == 0)
      entry.attributes.push_back(spec);
  }
  if (!entry.traits.declared_by.empty() && entry.traits.declared_by != entry.id) entry.traits = {};
  settle_origins(entry.inputs);
  check_traits(entry);
  const std::string id = entry.traits.declared_by = entry.id;
  ops_.emplace(id, std::move(entry));
}

const OpEntry& Registry::find(std::string_view id) const {
  if (const auto found = ops_.find(id); found != ops_.end()) return found->second;
  std::vector<std::string> ids;
  for (const auto& op : ops_) ids.push_back(op.first);
  reject("there is no op '{}'. {}", id, detail::suggest(id, ids));
}

}  // namespace heddle
