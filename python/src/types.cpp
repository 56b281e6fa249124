// Tensor types, and attributes as Python's values.
#include "arrays.hpp"
#include "heddle/support/strings.hpp"

namespace heddle::python {
namespace {

using Size = std::variant<int64_t, std::string>;

TensorType type_of_parts(std::string_view element, const std::vector<Size>& sizes) {
  TensorType type{parse_element(element, current_registry()->formats)};
  for (const Size& size : sizes) {
    const auto* text = std::get_if<std::string>(&size);
    type.shape.push_back(
        text != nullptr ? parse_size(*text, [](std::string_view name) { return Dim::named(name); })
                        : Dim(std::get<int64_t>(size)));
  }
  validate(type);
  return type;
}

nb::typed<nb::tuple, Size, nb::ellipsis> shape_of(const TensorType& type) {
  nb::list sizes;
  for (const Dim& dim : type.shape) sizes.append(dim.is_named() ? Size(dim.name) : Size(dim.size));
  return nb::tuple(sizes);
}

nb::object term_of(const Dim& dim) {
  constexpr std::array kNames = {"",           "",         "sum",      "product",
                                 "difference", "quotient", "quotient", "remainder",
                                 "min",        "max",      "broadcast"};
  if (!dim.expression) return nb::cast(dim.is_named() ? Size(dim.name) : Size(dim.size));
  nb::list parts;
  parts.append(kNames.at(size_t(dim.op())));
  for (const Dim& operand : dim.operands()) parts.append(term_of(operand));
  return nb::tuple(parts);
}

std::string text_of(nb::handle value) {
  if (nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value)) {
    std::vector<std::string> parts;
    for (const nb::handle part : value) parts.push_back(text_of(part));
    return Attributes::list(parts);
  }
  // NumPy's float32 is a class.
  const std::string text =
      nb::str(value.is_type() ? nb::handle(value.attr("__name__")) : value).c_str();
  return text == "True" || text == "False" ? detail::lower_case(text) : text;
}

}  // namespace

void set_attribute(Attributes& attributes, std::string_view name, nb::handle value) {
  if (value.is_none()) return;
  const std::string text = text_of(value);
  // Such as torch.float16.
  attributes.set(name, name.ends_with("dtype")
                           ? to_string(parse_element(text.substr(text.rfind('.') + 1)))
                           : text);
}

Attributes attributes_of(const nb::dict& values) {
  Attributes attributes;
  for (const auto [name, value] : values) set_attribute(attributes, nb::str(name).c_str(), value);
  return attributes;
}

void bind_types(nb::module_& module) {
  nb::class_<TensorType>(module, "Type",
                         "An element and a shape, such as q4_0[1536,576] or f32[m,576].")
      .def(
          "__init__",
          [](TensorType* self, const std::string& text) {
            new (self) TensorType(parse_type(text, current_registry()->formats));
          },
          "text"_a)
      .def(
          "__init__",
          [](TensorType* self, std::string_view element, const std::vector<Size>& shape) {
            new (self) TensorType(type_of_parts(element, shape));
          },
          "element"_a, "shape"_a)
      .def_prop_ro("element", [](const TensorType& type) { return to_string(type.element); })
      .def_prop_ro("shape", shape_of, "A named size is its text.")
      .def_prop_ro("packed_bytes", packed_bytes, "The length of what `Tensor.packed` gives.")
      .def(
          "term", [](const TensorType& type, size_t axis) { return term_of(type.shape.at(axis)); },
          "axis"_a, "A size as a number, a name, or a tuple of an operation and its operands.")
      .def(
          "__eq__", [](const TensorType& a, const TensorType& b) { return a == b; },
          nb::is_operator(), nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__hash__",
           [](const TensorType& type) { return std::hash<std::string>()(to_string(type)); })
      .def("__repr__", [](const TensorType& type) { return to_string(type); });

  module.def(
      "formats",
      [] {
        std::vector<std::string> names;
        for (const auto& format : current_registry()->formats.named())
          names.push_back(format->name());
        return names;
      },
      "The formats that have a name of their own. Schemes such as q4s/b32/f16 are not listed.");
  module.def("block_length", [](std::string_view name) {
    const Element element = parse_element(name, current_registry()->formats);
    return element.format() != nullptr ? element.format()->block_length() : 1;
  });
  module.def("attribute_text", [](std::string_view name, nb::handle value) {
    Attributes attributes;
    set_attribute(attributes, name, value);
    return attributes.text(name);
  });
}

}  // namespace heddle::python
