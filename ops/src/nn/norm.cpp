#include "builtin.hpp"
#include "excerpts.hpp"
#include "heddle/ops/rows.hpp"
#include "math/sum_reference.hpp"

namespace heddle::detail::inline ops {
namespace of_norm {

std::vector<TensorType> infer(const OpCall& call, Constraints& needs) {
  const TensorType& x = call.input("x");
  require(x.rank() >= 1, call, "x", "[...,K]");
  for (const auto& [name, type] : call.inputs) {
    require_floats(call, name);
    if (name == "x") continue;
    needs.require_shape(name, {x.dim(-1)},
                        fmt::format("[{}], a value for each column of 'x'", to_string(x.dim(-1))));
  }
  if (call.attributes.real("eps") < 0)
    reject("eps is {}, and cannot be negative", call.attributes.text("eps"));
  return {{x.element.scalar(), x.shape}};
}

Program normalise(const BuildContext& context, bool centred) {
  Builder builder(centred ? "nn.layer_norm" : "nn.rms_norm");
  const Source x = context.source(builder, "x").as(f32).rows();
  const Source weight = context.source(builder, "weight").as(f32);
  const std::optional<Source> bias = context.call.has("bias")
                                         ? std::optional(context.source(builder, "bias").as(f32))
                                         : std::nullopt;
  const Sink y = context.sink(builder).rows();
  const RowPasses row(x, context.schedule);

  const Expr mean = centred ? row.mean().named("mean") : Expr();
  const auto deviation = [&](Expr value) { return centred ? value - mean : value; };
  const Expr scale =
      row.inverse_root_mean_square(deviation, context.call.attributes.real("eps")).named("scale");
  row.each_vector([&](Expr col, const std::vector<Expr>& values) {
    const auto run = uint32_t(values.size());
    Expr result = pack(weight.load({col}, run));
    result = deviation(pack(values)) * scale * result;
    if (bias) result = result + pack(bias->load({col}, run));
    y.store({row.row, col}, unpack(result));
  });
  return builder.finish();
}

/// 1 / sqrt(variance + eps). However wrong a variance is, it is not negative.
Estimate inverse_deviation(Estimate variance, double eps) {
  const Estimate sum = variance + rounded(eps);
  if (!std::isfinite(sum.value)) return 1 / std::sqrt(sum.value);
  const double value = 1 / std::sqrt(sum.value);
  const double most = 1 / std::sqrt(std::max(sum.value - sum.error, eps * (1 - 2 * kF32Ulp)));
  const double least = 1 / std::sqrt(sum.value + sum.error);
  return {value, std::max(most - value, value - least) + 2 * kF32Ulp * most};
}

Expected reference(const OpCall& call, const Named<HostTensor>& inputs, bool centred) {
  Named<std::vector<double>> values;
  for (const auto& [name, tensor] : inputs) values[name] = tensor.values();
  const std::span<const double> x = values["x"];
  const size_t length = values["weight"].size();
  Expected expected;
  for (size_t first = 0; first < x.size(); first += length) {
    const std::span<const double> given = x.subspan(first, length);
    std::vector<Estimate> row(given.begin(), given.end());
    const Estimate mean = sum_on_host(row) / rounded(double(length));
    std::vector<Estimate> squares;
    for (Estimate& value : row) {
      if (centred) value = value - mean;
      squares.push_back(value * value);
    }
    const Estimate scale = inverse_deviation(sum_on_host(squares) / rounded(double(length)),
                                             call.attributes.real("eps"));
    for (size_t i = 0; i < length; ++i) {
      const Estimate scaled = row[i] * scale * values["weight"][i];
      expected.values.push_back(call.has("bias") ? scaled + values["bias"][i] : scaled);
    }
  }
  return expected;
}

std::vector<Case> rms_cases() {
  return {
      // The mean square is 12, so with eps the divisor is 4.
      {"golden",
       {{"x", "f32[2,4]", data::values({2, -2, 6, 2, 0, 0, 0, 0})},
        {"weight", "f32[4]", data::values({1, 2, 3, -4})}},
       {{"eps", "4"}},
       {data::values({0.5, -1, 4.5, -2, 0, 0, 0, 0})}},
      {"a model's rows", {{"x", "f32[m<=4,576]"}, {"weight", "f16[576]"}}, {}, {}, {{"m", 3}}},
      {"squares beyond f16",
       {{"x", "f16[2,3,35]", data::uniform(-6e4, 6e4)}, {"weight", "f16[35]"}, {"bias", "f32[35]"}},
       {},
       {},
       {},
       true},
      {"formats", {{"x", "q8_0[64]"}, {"weight", "q4_0[64]"}}, {{"dtype", "bf16"}}},
  };
}

std::vector<Case> layer_cases() {
  return {
      // The mean is 5 and the variance 9, so with eps the divisor is 4.
      {"golden",
       {{"x", "f32[1,4]", data::values({2, 8, 8, 2})},
        {"weight", "f32[4]", data::values({1, 2, 4, -4})},
        {"bias", "f32[4]", data::values({10, 20, 30, 40})}},
       {{"eps", "7"}},
       {data::values({9.25, 21.5, 33, 43})}},
      {"a mean far above the spread",
       {{"x", "f32[5,12]", data::uniform(4095, 4097)}, {"weight", "f32[12]"}}},
      {"long rows", {{"x", "bf16[2,2056]"}, {"weight", "bf16[2056]"}, {"bias", "bf16[2056]"}}},
      {"NaN stays in its row",
       {{"x", "f32[m,n]", data::values({1, NAN, 2, 1, 2, 4, 5, 5, 5})}, {"weight", "f32[n]"}},
       {},
       {},
       {{"m", 3}, {"n", 3}}},
  };
}

OpEntry norm_op(bool centred) {
  return {
      .id = centred ? "nn.layer_norm" : "nn.rms_norm",
      .category = "nn",
      .summary = centred ? "(x - mean) / sqrt(variance + eps) * weight + bias, over the last axis"
                         : "x / sqrt(mean(x^2) + eps) * weight + bias, over the last axis",
      .inputs = {{"x", "[...,K]", false, Reads::once}, {"weight", "[K]"}, {"bias", "[K]", true}},
      .attributes = {{"eps", "added under the root", "1e-5"}},
      .infer = infer,
      .build =
          [centred](const BuildContext& context) {
            return std::vector{normalise(context, centred)};
          },
      .schedules =
          [](const OpCall& call, const Target& target) {
            return row_schedules(call, call.input("x").rank() - 1, target);
          },
      .reference = SampledReference{[centred](const OpCall& call, const Named<HostTensor>& inputs) {
                                      return std::vector{reference(call, inputs, centred)};
                                    },
                                    excerpt_of_rows},
      .cases = centred ? layer_cases : rms_cases,
  };
}

}  // namespace of_norm

std::vector<OpEntry> norm_ops() {
  using namespace of_norm;
  return {norm_op(false), norm_op(true)};
}

}  // namespace heddle::detail::inline ops
