#include "builtin.hpp"

namespace heddle::ops::unary {

Expr compute(std::string_view name, Expr x) {
  if (name == "exp") return exp(x);
  if (name == "sqrt") return sqrt(x);
  return name == "tanh" ? tanh(x) : activate(name, x);
}

std::vector<TensorType> like_x(const OpCall& call) {
  return {{call.input("x").element.scalar(), call.input("x").shape}};
}

OpEntry unary_op(const std::string& name, const std::string& summary, const OpTraits& traits = {}) {
  return {
      .id = "math." + name,
      .summary = summary,
      .inputs = {{"x", name == "relu" ? "floats or integers" : "floats"}},
      .infer =
          [name](const OpCall& call, Constraints&) {
            if (name != "relu" || call.input("x").element == boolean) require_floats(call, "x");
            require(call.input("x").element != i64, call, "x",
                    "floats or integers of up to 32 bits");
            return like_x(call);
          },
      .value =
          [name](const Named<Source>& inputs, const Attributes&) {
            const Scalar type = computed_in(inputs.at("x").type());
            return inputs.at("x").as(type).map(
                type, [name](Expr x, const Coords&) { return compute(name, x); });
          },
      .traits = traits,
  };
}

Source convert(const Named<Source>& inputs, const Attributes& attributes) {
  const Source& x = inputs.at("x");
  const Scalar to =
      attributes.has("dtype") ? parse_element(attributes.text("dtype")).scalar() : x.type();
  if (to == f32 || !is_float(to)) return x.as(to);
  // `as` would let whatever reads it skip the rounding.
  return (is_float(x.type()) ? x.as(f32) : x).map(to, [to](Expr value, const Coords&) {
    return cast(to, value);
  });
}

OpEntry cast_op() {
  return {
      .id = "math.cast",
      .summary = "Converts to dtype. Its rounding is never skipped, and integers saturate",
      .inputs = {{"x", "any tensor"}},
      .attributes = {{"dtype",
                      "the output's type",
                      "",
                      {"f32", "f16", "bf16", "i32", "u32", "i64", "i8", "u8", "bool"}}},
      .infer = [](const OpCall& call, Constraints&) { return like_x(call); },
      .value = convert,
      .traits = {OpTraits::Kind::cast},
  };
}

void add_entries(Entries& ops) {
  ops.add(unary_op("exp", "e to the power of x"));
  ops.add(unary_op("sqrt", "The square root"));
  ops.add(unary_op("tanh", "The hyperbolic tangent", {OpTraits::Kind::tanh}));
  ops.add(unary_op("sigmoid", "1 / (1 + exp(-x))"));
  ops.add(unary_op("relu", "max(x, 0)", {.activation = "relu"}));
  ops.add(unary_op("gelu", "x (1 + erf(x / sqrt 2)) / 2", {.activation = "gelu"}));
  ops.add(unary_op("gelu_tanh", "gelu, approximated with tanh", {.activation = "gelu_tanh"}));
  ops.add(unary_op("silu", "x / (1 + exp(-x))", {.activation = "silu"}));
  ops.add(cast_op());
}

}  // namespace heddle::ops::unary
