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

std::vector<TensorType> infer_groups(const OpCall& call, Constraints& needs) {
  const TensorType& x = call.input("x");
  require(x.rank() >= 2, call, "x", "[B,C,...]");
  const int64_t groups = integer_in(call.attributes, "groups", 1);
  needs.require(divides(groups, x.dim(1)), "x",
                fmt::format("[B,C,...] with C a multiple of the {} groups", groups));
  for (const auto& [name, type] : call.inputs) {
    require_floats(call, name);
    if (name != "x")
      needs.require_shape(
          name, {x.dim(1)},
          fmt::format("[{}], a value for each channel of 'x'", to_string(x.dim(1))));
  }
  if (call.attributes.real("eps") < 0)
    reject("eps is {}, and cannot be negative", call.attributes.text("eps"));
  return {{x.element.scalar(), x.shape}};
}

/// With a row for each group of each image.
template <class Tensor>
Tensor by_groups(const Tensor& tensor, int64_t groups) {
  Builder& builder = tensor.builder();
  Extents within(tensor.shape().begin() + 1, tensor.shape().end());
  within[0] = within[0].constant >= 0 ? Extent::of(builder, within[0].constant / groups)
                                      : Extent{within[0].value / groups};
  const IndexMap place = [within, groups](const Coords& at) {
    Coords coords = unflatten(at[1], within);
    coords[0] = at[0] % groups * within[0].value + coords[0];
    coords.insert(coords.begin(), at[0] / groups);
    return coords;
  };
  constexpr uint32_t kLongestRun = 16;
  return tensor.view({{tensor.extent(0).value * groups}, product(builder, within)}, place,
                     within.back().common_run(kLongestRun) == kLongestRun);
}

Program normalise_groups(const BuildContext& context) {
  Builder builder("nn.group_norm");
  const int64_t groups = context.call.attributes.integer("groups");
  const Source x = by_groups(context.source(builder, "x").as(f32), groups);
  const std::optional<Source> weight = optional_source(context, builder, "weight");
  const std::optional<Source> bias = optional_source(context, builder, "bias");
  const auto affine = [&](Expr value, const Coords& at) {
    if (weight) value = value * weight->as(f32).at({at[1]});
    return bias ? value + bias->as(f32).at({at[1]}) : value;
  };
  const Sink y = by_groups(context.sink(builder).map(affine), groups);
  const RowPasses row(x, context.schedule);
  const Expr mean = row.mean().named("mean");
  const Expr scale = row.inverse_root_mean_square([&](Expr value) { return value - mean; },
                                                  context.call.attributes.real("eps"));
  row.each_vector([&](Expr col, const std::vector<Expr>& values) {
    y.store({row.row, col}, unpack((pack(values) - mean) * scale));
  });
  return builder.finish();
}

std::vector<Schedule> group_schedules(OpCall call, const Target& target) {
  const int64_t groups = call.attributes.integer("groups");
  Shape& x = call.inputs.at("x").shape;
  x = {x[0].size * groups, planned_count(std::span(x).subspan(1)) / groups};
  return row_schedules(call, 1, target);
}

void add_entries(Entries& ops) {
  ops.add(norm_op(false));
  ops.add(norm_op(true));
  ops.add({
      .id = "nn.group_norm",
      .summary = "nn.layer_norm over each group of an image's channels, with a weight and a bias a "
                 "channel",
      .inputs = {{"x", "[B,C,...]", false, Reads::few_times},
                 {"weight", "[C]", true},
                 {"bias", "[C]", true}},
      .attributes = {{"groups", "how many; it divides C"}, {"eps", "added under the root", "1e-5"}},
      .infer = infer_groups,
      .build = [](const BuildContext& context) { return std::vector{normalise_groups(context)}; },
      .schedules = group_schedules,
  });
}

}  // namespace heddle::ops::norm
