#include "signature.hpp"

#include "heddle/support/strings.hpp"
#include "module.hpp"

namespace heddle::python {
namespace {

struct Pattern {
  Pattern(std::string operand, const std::string& written)
      : name(std::move(operand)), text(written) {
    const size_t open = text.find('[');
    if (open == std::string::npos || !text.ends_with(']'))
      reject("'{}' is declared as '{}', which is no type such as f16[m,64] or any[n,k]", name,
             text);
    const std::string_view given = detail::trim(std::string_view(text).substr(0, open));
    if (given != "any") element = parse_element(given, current_registry()->formats);
    const std::string_view list =
        detail::trim(std::string_view(text).substr(open + 1, text.size() - open - 2));
    if (list.empty()) return;
    for (const std::string_view size : detail::split(list, ','))
      sizes.emplace_back(detail::trim(size));
  }

  std::string name, text;
  std::optional<Element> element;
  std::vector<std::string> sizes;
};

std::vector<TensorType> infer_from(const std::vector<Pattern>& inputs,
                                   const std::vector<Pattern>& outputs, const OpCall& call,
                                   Constraints& needs) {
  Named<Dim> known;
  const auto named = [&](std::string_view name) -> Dim {
    if (const auto found = known.find(name); found != known.end()) return found->second;
    if (!call.attributes.has(name))
      reject("no input has a size '{}', and no attribute has that name", name);
    const int64_t size = call.attributes.integer(name);
    if (size < 0 || size > kMaxDim) reject("{} is {}, and must be a size", name, size);
    return size;
  };
  for (const Pattern& input : inputs) {
    const TensorType& type = call.input(input.name);
    needs.require(
        type.rank() == input.sizes.size() && input.element.value_or(type.element) == type.element,
        input.name, input.text);
    for (size_t axis = 0; axis < type.rank(); ++axis) {
      if (detail::is_identifier(input.sizes[axis]))
        known.try_emplace(input.sizes[axis], type.shape[axis]);
    }
  }
  const auto shape_for = [&](const Pattern& pattern) {
    Shape shape;
    for (const std::string& size : pattern.sizes) shape.push_back(parse_size(size, named));
    return shape;
  };
  for (const Pattern& input : inputs) {
    const Shape shape = shape_for(input);
    needs.require_shape(input.name, {shape.begin(), shape.end()},
                        input.text + ", here " + to_string(shape));
  }
  std::vector<TensorType> types;
  for (const Pattern& output : outputs)
    types.push_back(
        {output.element.value_or(call.input(inputs[0].name).element.scalar()), shape_for(output)});
  return types;
}

std::vector<Pattern> patterns_of(const Patterns& texts) {
  std::vector<Pattern> patterns;
  for (const auto& [name, text] : texts) patterns.emplace_back(name, text);
  return patterns;
}

}  // namespace

Inference inference_of(const Patterns& inputs, const Patterns& outputs) {
  if (inputs.empty() || outputs.empty()) reject("a kernel has at least one input and one output");
  return [from = patterns_of(inputs), to = patterns_of(outputs)](
             const OpCall& call, Constraints& needs) { return infer_from(from, to, call, needs); };
}

}  // namespace heddle::python
