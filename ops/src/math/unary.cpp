#include <cfloat>

#include "builtin.hpp"
#include "heddle/registry/excerpt.hpp"
#include "math/activation.hpp"
#include "math/arithmetic.hpp"

namespace heddle::detail::inline ops {
namespace {

struct Unary {
  std::string name;
  std::string summary;
  std::vector<double> golden;  ///< At -inf, -1, 0, 0.25, 2, inf and NaN.
};

Expr compute(std::string_view name, Expr x) {
  if (name == "exp") return exp(x);
  if (name == "sqrt") return sqrt(x);
  return name == "tanh" ? tanh(x) : activate(name, x);
}

Estimate compute_on_host(std::string_view name, Estimate x) {
  if (name == "exp") return exp(x);
  if (name == "tanh") return tanh(x);
  if (name != "sqrt") return activate_on_host(name, x);
  // A device may take a subnormal number for 0.
  return {std::sqrt(x.value), std::sqrt(x.value) * (x.value < FLT_MIN ? 1 : 5 * kF32Ulp)};
}

std::vector<Case> unary_cases(const Unary& op) {
  const CaseData sweep = data::by_index(
      [](int64_t i) { return (i % 2 == 0 ? 1 : -1) * std::exp2(double(i) / 4 - 8); });
  std::vector<Case> all = {
      {"golden",
       {{"x", "f32[7]", data::values({-kInfinity, -1, 0, 0.25, 2, kInfinity, NAN})}},
       {},
       {data::values(op.golden)}},
      {"from tiny to saturating", {{"x", "f16[m,16]", sweep}}, {{"dtype", "f32"}}, {}, {{"m", 4}}},
  };
  if (op.name == "relu") all.push_back({"integers", {{"x", "i8[3,5]"}}, {}, {}, {}, true});
  if (op.name == "exp") all.push_back({"a scalar", {{"x", "bf16[]"}}});
  if (op.name == "silu") all.push_back({"a format", {{"x", "q4_0[2,32]"}}});
  return all;
}

template <class Function>
std::vector<Expected> each_on_host(const HostTensor& x, Function function) {
  Expected expected;
  for (const double value : x.values()) expected.values.push_back(function(value));
  return {expected};
}

std::vector<TensorType> like_x(const OpCall& call) {
  return {{call.input("x").element.scalar(), call.input("x").shape}};
}

OpEntry unary_op(const Unary& op) {
  const std::string& name = op.name;
  return {
      .id = "math." + name,
      .category = "math",
      .summary = op.summary,
      .inputs = {{"x", name == "relu" ? "floats or integers" : "floats"}},
      .infer =
          [name](const OpCall& call, Constraints&) {
            if (name != "relu" || call.input("x").element == boolean) require_floats(call, "x");
            return like_x(call);
          },
      .value =
          [name](const Named<Source>& inputs, const Attributes&) {
            const Scalar type = computed_in(inputs.at("x").type());
            return inputs.at("x").as(type).map(
                type, [name](Expr x, const Coords&) { return compute(name, x); });
          },
      .reference = SampledReference{[name](const OpCall&, const Named<HostTensor>& inputs) {
                                      return each_on_host(inputs.at("x"), [&](double x) {
                                        return compute_on_host(name, x);
                                      });
                                    },
                                    elementwise_excerpt},
      .cases = [op] { return unary_cases(op); },
      .traits = {.kind = name == "tanh" ? OpTraits::Kind::tanh : OpTraits::Kind::other,
                 .activation =
                     name == "relu" || name == "silu" || name.starts_with("gelu") ? name : ""},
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

std::vector<Case> cast_cases() {
  return {
      {"golden",
       {{"x", "f32[4]", data::values({2049, 2051, 65519, 65520})}},
       {{"dtype", "f16"}},
       {data::values({2048, 2052, 65504, kInfinity})}},
      {"floats to integers",
       {{"x", "f16[6]", data::values({NAN, kInfinity, 510, -200, 2.75, -2.75})}},
       {{"dtype", "i8"}},
       {data::values({0, 127, 127, -128, 2, -2})}},
      {"integers saturate",
       {{"x", "i32[3]", data::values({-1, 7, 256})}},
       {{"dtype", "u8"}},
       {data::values({0, 7, 255})}},
      {"to bool",
       {{"x", "f32[4]", data::values({0, -0.0, 0.25, NAN})}},
       {{"dtype", "bool"}},
       {data::values({0, 0, 1, 1})}},
      {"from bool", {{"x", "bool[3,5]"}}, {{"dtype", "f16"}}, {}, {}, true},
      {"from a format", {{"x", "q4_0[m,32]"}}, {{"dtype", "bf16"}}, {}, {{"m", 3}}},
  };
}

OpEntry cast_op() {
  return {
      .id = "math.cast",
      .category = "math",
      .summary = "Converts to dtype. Its rounding is never skipped, and integers saturate",
      .inputs = {{"x", "any tensor"}},
      .attributes = {{"dtype",
                      "the output's type",
                      "",
                      {"f32", "f16", "bf16", "i32", "u32", "i8", "u8", "bool"}}},
      .infer = [](const OpCall& call, Constraints&) { return like_x(call); },
      .value = convert,
      .reference = SampledReference{[](const OpCall& call, const Named<HostTensor>& inputs) {
                                      const Scalar to = call.outputs[0].element.scalar();
                                      return each_on_host(inputs.at("x"), [to](double x) {
                                        return from_bits(to, to_bits(to, x));
                                      });
                                    },
                                    elementwise_excerpt},
      .cases = cast_cases,
      .traits = {OpTraits::Kind::cast},
  };
}

}  // namespace

std::vector<OpEntry> unary_ops() {
  const std::vector<Unary> table = {
      {"exp", "e to the power of x", {0, 0.367879441, 1, 1.28402542, 7.3890561, kInfinity, NAN}},
      {"sqrt", "The square root", {NAN, NAN, 0, 0.5, 1.41421356, kInfinity, NAN}},
      {"tanh", "The hyperbolic tangent", {-1, -0.761594156, 0, 0.244918662, 0.96402758, 1, NAN}},
      {"sigmoid", "1 / (1 + exp(-x))", {0, 0.268941421, 0.5, 0.562176501, 0.880797078, 1, NAN}},
      {"relu", "max(x, 0)", {0, 0, 0, 0.25, 2, kInfinity, NAN}},
      {"gelu",
       "x (1 + erf(x / sqrt 2)) / 2",
       {0, -0.158655254, 0, 0.149676581, 1.95449974, kInfinity, NAN}},
      {"gelu_tanh",
       "gelu, approximated with tanh",
       {0, -0.158808009, 0, 0.149675351, 1.95459769, kInfinity, NAN}},
      {"silu", "x / (1 + exp(-x))", {0, -0.268941421, 0, 0.140544125, 1.76159416, kInfinity, NAN}},
  };
  std::vector<OpEntry> all = {cast_op()};
  for (const Unary& op : table) all.push_back(unary_op(op));
  return all;
}

}  // namespace heddle::detail::inline ops
