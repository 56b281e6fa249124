#include "builtin.hpp"
#include "excerpts.hpp"
#include "heddle/ops/code_product.hpp"
#include "linalg/product_reference.hpp"
#include "math/activation.hpp"

namespace heddle::detail::inline ops {
namespace of_linear {

std::vector<TensorType> infer(const OpCall& call, Constraints& needs) {
  for (const auto& input : call.inputs) require_floats(call, input.first);
  const TensorType& x = call.input("x");
  const TensorType& w = call.input("w");
  require(x.rank() >= 1, call, "x", "[...,K]");
  needs.require_shape(
      "w", {{}, x.dim(-1)},
      fmt::format("[N,{}] to fit 'x', which is {}", to_string(x.dim(-1)), to_string(x)));
  TensorType y{x.element.scalar(), x.shape};
  y.shape.back() = w.dim(0);
  if (call.has("bias"))
    needs.require_shape("bias", {w.dim(0)},
                        fmt::format("[{}], a value for each row of 'w'", to_string(w.dim(0))));
  if (call.has("residual"))
    needs.require(broadcasts_to(call.input("residual").shape, y.shape), "residual",
                  to_string(y.shape) + ", as the output is, or broadcast to that");
  return {y};
}

std::vector<Schedule> schedules(const OpCall& call, const Target& target) {
  const TensorType& x = call.input("x");
  const TensorType& w = call.input("w");
  const MatmulProblem problem{1,
                              planned_count(std::span(x.shape).first(x.rank() - 1)),
                              w.dim(0).size,
                              x.dim(-1).size,
                              true,
                              x.element,
                              w.element,
                              call.attributes.flag("batch_invariant"),
                              is_fast(call),
                              !x.dim(-1).is_named()};
  return CodeProduct(x, w, true).schedules(problem, target);
}

MatmulOperands operands(const BuildContext& context, Builder& builder) {
  const Source x = context.source(builder, "x");
  const Source w = context.source(builder, "w");
  const auto addend = [&](std::string_view operand) {
    const Extents shape = extents_of(builder, context.call.outputs[0].shape);
    return context.call.has(operand)
               ? std::optional(context.source(builder, operand).broadcast(shape))
               : std::nullopt;
  };
  const std::optional<Source> bias = addend("bias");
  const std::optional<Source> residual = addend("residual");
  const Sink y =
      context.sink(builder).map([bias, residual, &context](Expr value, const Coords& at) {
        if (bias) value = value + cast(f32, bias->at(at));
        value = activate(context.call.attributes.text("activation"), value);
        return residual ? value + cast(f32, residual->at(at)) : value;
      });
  return {x.rows(), w, true, y.rows()};
}

std::vector<Program> build(const BuildContext& context) {
  return CodeProduct(context.call.input("x"), context.call.input("w"), true)
      .multiply(
          "nn.linear", [&](Builder& builder) { return operands(context, builder); },
          context.schedule);
}

std::vector<Expected> reference(const OpCall& call, const Named<HostTensor>& inputs) {
  Named<std::vector<double>> values;
  for (const auto& [name, tensor] : inputs) values[name] = tensor.values();
  const std::span<const double> x = values["x"];
  const std::span<const double> w = values["w"];
  const TensorType& y = call.outputs[0];
  const int64_t cols = y.dim(-1).size;
  const int64_t depth = call.input("x").dim(-1).size;
  const HostProduct product(call, "x", "w");
  Expected expected;
  for (int64_t i = 0; i < y.count(); ++i) {
    Estimate value =
        product(x.subspan(i / cols * depth, depth), w.subspan(i % cols * depth, depth));
    if (call.has("bias")) value = value + values["bias"][i % cols];
    value = activate_on_host(call.attributes.text("activation"), value);
    if (call.has("residual"))
      value = value + values["residual"][broadcast_index(call.input("residual").shape, y.shape, i)];
    expected.values.push_back(value);
  }
  return {expected};
}

Excerpt excerpt(const ExcerptRequest& request) {
  constexpr Layer kLayer{"w", "bias", "y"};
  return excerpt_of_layers(request, {&kLayer, 1});
}

std::vector<Case> cases() {
  std::vector<Case> all = {
      {"golden",
       {{"x", "f32[1,2]", data::values({1, 2})},
        {"w", "f32[3,2]", data::values({1, 1, -2, -1, 0.5, 3})},
        {"bias", "f32[3]", data::values({1, 1, -0.5})},
        {"residual", "f32[1,3]", data::values({10, 20, 30})}},
       {{"activation", "relu"}},
       {data::values({14, 20, 36})}},
      {"one vector", {{"x", "f16[96]"}, {"w", "q4_0[35,96]"}, {"bias", "f16[35]"}}},
      {"leading axes",
       {{"x", "f32[2,3,5,64]"}, {"w", "q8_0[20,64]"}, {"residual", "bf16[5,20]"}},
       {{"activation", "silu"}}},
      {"named rows", {{"x", "f32[m<=40,128]"}, {"w", "q4_0[24,128]"}}, {}, {}, {{"m", 3}}},
      {"named depth",
       {{"x", "f32[m,k]"}, {"w", "q4_0[n,k]"}, {"bias", "f32[n]"}},
       {},
       {},
       {{"m", 2}, {"k", 160}, {"n", 19}}},
      {"strided",
       {{"x", "f32[5,64]"}, {"w", "q4_0[17,64]"}, {"bias", "f16[17]"}, {"residual", "f32[5,17]"}},
       {{"dtype", "f16"}},
       {},
       {},
       true},
      {"batch invariant",
       {{"x", "f32[2,72]"}, {"w", "bf16[10,72]"}},
       {{"batch_invariant", "true"}}},
      {"a long row", {{"x", "f32[1,2112]"}, {"w", "q4_0[9,2112]"}}, {{"precision", "fast"}}},
      {"f16 by q4_0", {{"x", "f16[19,384]"}, {"w", "q4_0[70,384]"}, {"bias", "f16[70]"}}},
      {"one f16 row, past two rounds of a warp", {{"x", "f16[1,2112]"}, {"w", "q4_0[11,2112]"}}},
      {"one f16 row by a scheme", {{"x", "f16[1,515]"}, {"w", "q8s/b16/f16[7,515]"}}},
      {"f16 by q8_0, a short last step", {{"x", "f16[5,160]"}, {"w", "q8_0[33,160]"}}},
      {"f16 by a scheme, a long sum",
       {{"x", "f16[m<=16,2048]"}, {"w", "q4s/b128/f16[20,2048]"}, {"residual", "f16[20]"}},
       {{"activation", "relu"}},
       {},
       {{"m", 10}}},
      {"f16 by two bits", {{"x", "f16[3,128]"}, {"w", "q2f/b16/f16[17,128]"}}},
      {"bf16 by a scheme", {{"x", "bf16[9,136]"}, {"w", "q8s/row[18,136]"}}},
      {"int8 activations",
       {{"x", "q8s/row[10,64]"}, {"w", "q4s/row/f16[21,64]"}, {"bias", "f32[21]"}}},
      {"fp8 activations, a long sum",
       {{"x", "e4m3/row[3,2052]"}, {"w", "e4m3/row/native[21,2052]"}, {"bias", "f32[21]"}},
       {{"precision", "fast"}}},
      {"f16 by affine codes", {{"x", "f16[9,136]"}, {"w", "q4a/b32/f16[18,136]"}}},
      {"fp8 in tiles of scales", {{"x", "bf16[2,75]"}, {"w", "e4m3/b16x32/native[21,75]"}}},
      {"an empty sum", {{"x", "f32[2,0]"}, {"w", "q8s/row[3,0]"}, {"bias", "f32[3]"}}},
  };
  // With one term in each sum the bound is tight, and the inputs run from tiny to saturating.
  const CaseData sweep = data::by_index(
      [](int64_t i) { return (i % 2 == 0 ? 1 : -1) * std::exp2(double(i) / 4 - 7); });
  for (const std::string activation : {"relu", "gelu", "gelu_tanh", "silu"}) {
    all.push_back({activation,
                   {{"x", "f32[1,1]", data::values({0.5})}, {"w", "f32[64,1]", sweep}},
                   {{"activation", activation}}});
  }
  // Few rows and many take turns, and the schemes' rows end in a short block and a short word.
  int turn = 0;
  for (const std::string format : {"q4_0", "q8_0", "q8s/row", "q8f/b16/f16", "q4s/b32/f16",
                                   "q4f/b12", "q2s/b64", "q2f", "f16"}) {
    const int depth = format.ends_with("_0") ? 224 : turn % 3 == 0 ? 101 : 168;
    all.push_back({format,
                   {{"x", fmt::format("f32[{},{}]", turn++ % 2 == 0 ? 21 : 3, depth)},
                    {"w", fmt::format("{}[43,{}]", format, depth)}}});
  }
  return all;
}

}  // namespace of_linear

OpEntry linear_op() {
  using namespace of_linear;
  return {
      .id = "nn.linear",
      .category = "nn",
      .summary = "activation(x w^T + bias) + residual in one kernel, decoding w in registers",
      .inputs = {{"x", "[...,K]"},
                 {"w", "[N,K], in any format"},
                 {"bias", "[N]", true},
                 {"residual", "[...,N]", true}},
      .attributes = {{"activation",
                      "applied after the bias",
                      "none",
                      {"none", "relu", "gelu", "gelu_tanh", "silu"}}},
      .infer = infer,
      .build = build,
      .schedules = schedules,
      .reference = SampledReference{reference, excerpt},
      .cases = cases,
      .traits = {.kind = OpTraits::Kind::linear, .activations = {"x"}, .weights = {"w"}},
  };
}

}  // namespace heddle::detail::inline ops
