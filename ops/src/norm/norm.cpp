#include "builtin.hpp"
#include "heddle/ops/rows.hpp"

namespace heddle::ops::norm {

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
  const std::optional<Source> bias = optional_source(context, builder, "bias");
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
    if (bias) result = result + pack(bias->as(f32).load({col}, run));
    y.store({row.row, col}, unpack(result));
  });
  return builder.finish();
}

OpEntry norm_op(bool centred) {
  return {
      .id = centred ? "nn.layer_norm" : "nn.rms_norm",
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
  };
}

void add_entries(Entries& ops) {
  ops.add(norm_op(false));
  ops.add(norm_op(true));
}

}  // namespace heddle::ops::norm
