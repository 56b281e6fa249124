#include <algorithm>

#include "builtin.hpp"
#include "quantize/kernels.hpp"
#include "quantize/scheme_rounding.hpp"

namespace heddle::ops::quantize {

void check_given(Constraints& needs, const TensorType& output, const std::string& operand,
                 Scalar type) {
  const OpCall& call = needs.call;
  if (!call.has(operand)) return;
  const Format& format = *output.element.format();
  if (format.scheme() == nullptr)
    reject("'{}' cannot be given for {}, which computes its own", operand, format.name());
  const std::vector<Plane> planes = format.planes();
  const auto plane = std::ranges::find(planes, "." + operand, &Plane::suffix);
  if (plane == planes.end())
    reject("'{}' cannot be given for {}, which has none", operand, format.name());
  const TensorType& given = call.input(operand);
  if (given == TensorType{type, {}}) return;
  require(given.element == type && given.rank() == (plane->single ? 1 : output.rank()), call,
          operand, to_string(type) + ", in the shape of the format's scales");
  const Shape wanted = plane_shape(planes[1], output.shape);
  needs.require_shape(operand, {wanted.begin(), wanted.end()}, to_string(TensorType{type, wanted}));
}

std::vector<TensorType> infer_quantize(const OpCall& call, Constraints& needs) {
  require_floats(call, "x");
  const TensorType output{parse_element(call.attributes.text("format"), call.formats),
                          call.input("x").shape};
  const Format* format = output.element.format();
  if (format == nullptr)
    reject("format is {}, and must be a quantised format such as q4_0 or q8s/row",
           to_string(output.element));
  validate(output);
  if (call.attributes.flag("keep_nan") &&
      (format->scheme() == nullptr || !can_keep_nan(*format->scheme()))) {
    reject("keep_nan needs a scheme with scales or with a code for NaN, which {} is not",
           format->name());
  }
  check_given(needs, output, "scales", f32);
  check_given(needs, output, "zeros", u8);
  return {output};
}

OpEntry quantize_op() {
  return {
      .id = "quant.quantize",
      .summary = "Quantises, to the same bytes on every device",
      .inputs =
          {{"x", "floats", false, Reads::few_times},
           {"scales",
            "f32, in the shape of a scheme's scales, or one for all; if absent they are computed",
            true},
           {"zeros", "u8, in the same shape, for an affine scheme; if absent they are computed",
            true}},
      .attributes = {{"format", "such as q4_0 or q8s/row"},
                     {"keep_nan",
                      "NaN and infinity decode to NaN. If no code is NaN, their whole group does",
                      "false",
                      {"false", "true"}}},
      .infer = infer_quantize,
      .build = build_quantize,
  };
}

OpEntry dequantize_op() {
  return {
      .id = "quant.dequantize",
      .summary = "Decodes a quantised tensor",
      .inputs = {{"x", "a quantised tensor"}},
      .infer =
          [](const OpCall& call, Constraints&) {
            require(call.input("x").element.format() != nullptr, call, "x",
                    "in a quantised format, such as q4_0 or q8s/row");
            return std::vector{TensorType{f32, call.input("x").shape}};
          },
      .value = [](const Named<Source>& inputs, const Attributes&) { return inputs.at("x"); },
      .traits = {OpTraits::Kind::dequantize},
  };
}

void add_entries(Entries& ops) {
  ops.add(quantize_op());
  ops.add(dequantize_op());
}

}  // namespace heddle::ops::quantize
