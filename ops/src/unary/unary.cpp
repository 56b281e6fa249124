#include "builtin.hpp"
#include "loops/functions.hpp"

namespace heddle::ops::unary {

struct Unary {
  std::string name, summary;
  std::function<Expr(Expr x)> compute;
  bool takes_integers = false;
  OpTraits traits = {};
};

std::vector<TensorType> like_x(const OpCall& call) {
  return {{call.input("x").element.scalar(), call.input("x").shape}};
}

void require_numbers(const OpCall& call) {
  const Element& x = call.input("x").element;
  require(x != boolean && x != i64, call, "x", "floats or integers of up to 32 bits");
}

Source each_value(const Source& x, const std::function<Expr(Expr)>& compute) {
  const Scalar type = computed_in(x.type());
  return x.as(type).map(type, [compute](Expr value, const Coords&) { return compute(value); });
}

OpEntry unary_op(const Unary& op) {
  return {
      .id = "math." + op.name,
      .summary = op.summary,
      .inputs = {{"x", op.takes_integers ? "floats or integers" : "floats"}},
      .infer =
          [takes_integers = op.takes_integers](const OpCall& call, Constraints&) {
            takes_integers ? require_numbers(call) : require_floats(call, "x");
            return like_x(call);
          },
      .value = [compute = op.compute](
                   const Named<Source>& inputs,
                   const Attributes&) { return each_value(inputs.at("x"), compute); },
      .traits = op.traits,
  };
}

Source clamped(const Named<Source>& inputs, const Attributes& attributes) {
  return each_value(inputs.at("x"), [attributes](Expr x) {
    const auto limit = [&](const char* name) {
      return x.builder().constant(x.type().scalar,
                                  rounded_to(x.type().scalar, attributes.real(name)));
    };
    if (attributes.has("min")) x = select(x < limit("min"), limit("min"), x);
    return attributes.has("max") ? select(x > limit("max"), limit("max"), x) : x;
  });
}

OpEntry clamp_op() {
  return {
      .id = "math.clamp",
      .summary = "min(max(x, min), max)",
      .inputs = {{"x", "floats or integers"}},
      .attributes = {{"min", "the least result; by default none"}, {"max", "the greatest"}},
      .infer =
          [](const OpCall& call, Constraints&) {
            require_numbers(call);
            for (const char* limit : {"min", "max"}) {
              if (call.attributes.has(limit)) static_cast<void>(call.attributes.real(limit));
            }
            return like_x(call);
          },
      .value = clamped,
  };
}

OpEntry logical_not_op() {
  return {
      .id = "math.logical_not",
      .summary = "Whether x is false or zero",
      .inputs = {{"x", "any tensor"}},
      .infer =
          [](const OpCall& call, Constraints&) {
            return std::vector<TensorType>{{boolean, call.input("x").shape}};
          },
      .value =
          [](const Named<Source>& inputs, const Attributes&) {
            return inputs.at("x").as(boolean).map(boolean,
                                                  [](Expr x, const Coords&) { return !x; });
          },
  };
}

Source convert(const Named<Source>& inputs, const Attributes& attributes) {
  const Source& x = inputs.at("x");
  const Scalar to = dtype_or(x.type(), attributes);
  if (attributes.has("wrap") && attributes.flag("wrap") && is_integer(x.type()) && is_integer(to))
    return x.map(to, [to](Expr value, const Coords&) { return cast(to, value); });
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
      .attributes =
          {{"dtype",
            "the output's type",
            "",
            {"f32", "f16", "bf16", "i32", "u32", "i64", "i8", "u8", "bool"}},
           {"wrap", "an integer keeps its low bits, and does not saturate", "", {"false", "true"}}},
      .infer = [](const OpCall& call, Constraints&) { return like_x(call); },
      .value = convert,
      .traits = {OpTraits::Kind::cast},
  };
}

Unary activation(const std::string& name, std::string summary) {
  return {name,
          std::move(summary),
          [name](Expr x) { return activate(name, x); },
          name == "relu",
          {.activation = name == "sigmoid" ? "" : name}};
}

void add_entries(Entries& ops) {
  const std::vector<Unary> table = {
      {"neg", "-x", [](Expr x) { return x.type() == u32 ? 0 - x : -x; }, true},
      {"abs", "The magnitude", [](Expr x) { return x.type() == u32 ? x : abs(x); }, true},
      {"sign", "-1, 0 or 1",
       [](Expr x) { return select(x > 0, 1, x.type() == u32 ? x : select(x < 0, -1, x)); }, true},
      {"floor", "Rounds down", [](Expr x) { return floor(x); }},
      {"ceil", "Rounds up", [](Expr x) { return ceil(x); }},
      {"round", "Rounds to the nearest integer, ties to even", [](Expr x) { return round(x); }},
      {"exp", "e to the power of x", [](Expr x) { return exp(x); }},
      {"log", "The natural logarithm", full_log},
      {"sqrt", "The square root", [](Expr x) { return sqrt(x); }},
      {"rsqrt", "1 / sqrt(x)", full_rsqrt},
      {"sin", "The sine of x radians", [](Expr x) { return cos_and_sin(x).second; }},
      {"cos", "The cosine of x radians", [](Expr x) { return cos_and_sin(x).first; }},
      {"tanh",
       "The hyperbolic tangent",
       [](Expr x) { return tanh(x); },
       false,
       {OpTraits::Kind::tanh}},
      {"erf", "The error function", [](Expr x) { return erf(x); }},
      {"softplus", "log(1 + exp(x))", softplus},
      activation("sigmoid", "1 / (1 + exp(-x))"),
      activation("relu", "max(x, 0)"),
      activation("gelu", "x (1 + erf(x / sqrt 2)) / 2"),
      activation("gelu_tanh", "gelu, approximated with tanh"),
      activation("silu", "x / (1 + exp(-x))"),
  };
  for (const Unary& op : table) ops.add(unary_op(op));
  for (const OpEntry& op : {clamp_op(), logical_not_op(), cast_op()}) ops.add(op);
}

}  // namespace heddle::ops::unary
