// Functions of one value or two, and the gated activations.
#include "ops/rules.hpp"

namespace heddle::llama {
namespace {

using Function = std::function<Expr(Expr x, const Site&)>;

/// A function that heddle lacks, of the node's first so many parameters.
void add_function(Rules& rules, const std::string& name, int params, const Function& function) {
  rules.formula(name, [function](const Site& site) {
    return site[0].map(f32, [=](Expr x, const Coords&) { return function(x, site); });
  });
  rules.by_name[name] = {1, params, [=](Translator& t) {
                           need(!ggml_is_quantized(t.node().type) && t.node().type != GGML_TYPE_I32,
                                "such function of integers");
                           return t.formula(name, {t.read(0)}, sizes_of(t.node()),
                                            t.params(params));
                         }};
}

Expr sigmoid_of(Expr x) { return 1 / (1 + exp(-x)); }
Expr hard_sigmoid(Expr x) { return clamp((x + 3) / 6, 0, 1); }

void add_functions(Rules& rules) {
  const auto add = [&](const char* name, Expr (*function)(Expr)) {
    add_function(rules, name, 1, [function](Expr x, const Site&) { return function(x); });
  };
  add("SQR", [](Expr x) { return x * x; });
  add("STEP", [](Expr x) { return cast(f32, x > 0); });
  add("ELU", [](Expr x) { return select(x > 0, x, exp(x) - 1); });
  add("EXPM1", [](Expr x) { return exp(x) - 1; });
  add("GELU_QUICK", [](Expr x) { return x * sigmoid_of(1.702 * x); });
  add("HARDSIGMOID", hard_sigmoid);
  add("HARDSWISH", [](Expr x) { return x * hard_sigmoid(x); });
  add("TRUNC", [](Expr x) { return trunc(x); });
  // Ties go away from zero.
  add("ROUND",
      [](Expr x) { return select(x == trunc(x), x, trunc(x) + trunc(2 * (x - trunc(x)))); });
  add_function(rules, "LEAKY_RELU", 1,
               [](Expr x, const Site& site) { return select(x > 0, x, x * site.real(0)); });
  add_function(rules, "CLAMP", 2,
               [](Expr x, const Site& site) { return max(min(x, site.real(1)), site.real(0)); });
  add_function(rules, "FILL", 1,
               [](Expr, const Site& site) { return site.builder.constant(f32, site.real(0)); });
  add_function(rules, "XIELU", 5, [](Expr x, const Site& site) {
    const Expr below = (exp(min(x, site.real(4))) - 1 - x) * site.real(1);
    return select(x > 0, x * x * site.real(2), below) + x * site.real(3);
  });
}

Result scale(Translator& t) {
  const Value y = t.call("math.mul", {t.read(0), t.real(0)});
  return t.real(1) == 0 ? y : t.call("math.add", {y, t.real(1)});
}

Rule binary(const char* op) {
  return {2, 0, [op](Translator& t) {
            need(!ggml_is_quantized(t.node().type), "arithmetic in a format");
            const Value a = t.read(0);
            // With one axis it can be a linear layer's bias.
            const bool is_row = ggml_is_vector(&t.source(1));
            const Value b = t.read(1, Window(t.source(1)).last(is_row ? 1 : 4));
            return t.call(op, {a, repeated(t, b, sizes_of(t.node()))},
                          {{"dtype", ggml_type_name(t.node().type)}});
          }};
}

/// The gate and what it multiplies: two sources, or the halves of one.
std::pair<Value, Value> gate_and_up(Translator& t) {
  const Value first = t.read(0);
  if (t.has(1)) return {first, t.read(1)};
  const int64_t half = t.node().ne[0];
  const int64_t gate = t.integer(1) != 0 ? half : 0;
  return {t.slice(first, 3, gate, half), t.slice(first, 3, half - gate, half)};
}

Rule gated(const std::string& activation) {
  return {2, 2, [activation](Translator& t) {
            const auto [gate, up] = gate_and_up(t);
            const Value opened = activation.starts_with("math.")
                                     ? t.call(activation, {gate})
                                     : t.formula(activation, {gate}, t.shape_of(gate));
            return t.call("math.mul", {opened, up});
          }};
}

Result swiglu_oai(Translator& t) {
  const auto [gate, up] = gate_and_up(t);
  const float limit = t.real(3);
  const Value x = t.call("math.min", {gate, limit});
  const Value y = t.call("math.max", {t.call("math.min", {up, limit}), -limit});
  const Value opened =
      t.call("math.mul", {x, t.call("math.sigmoid", {t.call("math.mul", {x, t.real(2)})})});
  return t.call("math.mul", {opened, t.call("math.add", {y, 1.0})});
}

}  // namespace

void add_elementwise(Rules& rules) {
  const Named<std::string> same = {
      {"ABS", "abs"},   {"SGN", "sign"},          {"NEG", "neg"},       {"TANH", "tanh"},
      {"RELU", "relu"}, {"SIGMOID", "sigmoid"},   {"SILU", "silu"},     {"GELU", "gelu_tanh"},
      {"EXP", "exp"},   {"SOFTPLUS", "softplus"}, {"GELU_ERF", "gelu"}, {"FLOOR", "floor"},
      {"CEIL", "ceil"}, {"SQRT", "sqrt"},         {"LOG", "log"},       {"SIN", "sin"},
      {"COS", "cos"}};
  for (const auto& [name, op] : same)
    rules.by_name[name] = {1, 1,
                           [id = "math." + op](Translator& t) { return t.call(id, {t.read(0)}); }};
  add_functions(rules);
  rules.by_name.insert({
      {"SCALE", {1, 2, scale}},
      {"ADD", binary("math.add")},
      {"ADD1", binary("math.add")},
      {"SUB", binary("math.sub")},
      {"MUL", binary("math.mul")},
      {"DIV", binary("math.div")},
      {"REGLU", gated("math.relu")},
      {"SWIGLU", gated("math.silu")},
      {"GEGLU", gated("math.gelu_tanh")},
      {"GEGLU_ERF", gated("math.gelu")},
      {"GEGLU_QUICK", gated("GELU_QUICK")},
      {"SWIGLU_OAI", {2, 4, swiglu_oai}},
  });
}

}  // namespace heddle::llama
