#include "reduce/reduce.hpp"

#include "heddle/ops/rows.hpp"

namespace heddle::ops::reduce {

/// Magnitudes are in the order of their bits, where NaN is above infinity.
Expr largest_magnitude(Builder& builder, const RowPasses& row) {
  const Var largest = builder.var(0U, "largest");
  row.each_vector([&](Expr, const std::vector<Expr>& values) {
    for (const Expr& value : values)
      largest.set(max(largest.get(), bitcast(u32, value) & 0x7fffffff));
  });
  return bitcast(f32, reduce_max(largest.get(), row.lanes));
}

Program reduce(const std::string& name, const BuildContext& context) {
  Builder builder("math." + name);
  const Source given = context.source(builder, "x");
  const Source x = along(given.as(sum_type(context.call)), axis_of(context.call));
  const Sink y = along(context.sink(builder), axis_of(context.call));
  const RowPasses row(x, context.schedule);
  Expr result = name == "amax"    ? largest_magnitude(builder, row)
                : name == "mean"  ? row.mean()
                : x.type() == f32 ? row.wide_sum()
                                  : row.sum(x.type(), std::identity());
  // A driver that need not keep NaN may take 0 / 0 to be 0.
  if (name == "mean") result = select(x.extent(1).value == 0, builder.constant(f32, NAN), result);
  builder.if_(row.is_first_lane, [&] { y.store({row.row, 0}, {&result, 1}); });
  return builder.finish();
}

OpEntry reduction_op(const std::string& name, const std::string& summary) {
  return {
      .id = "math." + name,
      .summary = summary + " along an axis, which stays with size 1",
      .inputs = {{"x", name == "sum" ? "floats or integers. Bytes and bools give i32" : "floats",
                  false, Reads::few_times}},
      .attributes = {{"axis", "negative counts from the last", "-1"}},
      .infer =
          [name](const OpCall& call, Constraints&) {
            TensorType y{call.input("x").element.scalar(), call.input("x").shape};
            if (name != "sum") require_floats(call, "x");
            if (!is_float(y.element.scalar())) y.element = computed_in(y.element.scalar());
            y.shape[axis_of(call)] = 1;
            return std::vector{y};
          },
      .build = [name](const BuildContext& context) { return std::vector{reduce(name, context)}; },
      .schedules = [](const OpCall& call,
                      const Target& target) { return row_schedules(call, axis_of(call), target); },
  };
}

void add_entries(Entries& ops) {
  ops.add(reduction_op("sum", "The sum"));
  ops.add(reduction_op("mean", "The mean"));
  ops.add(reduction_op("amax", "The largest magnitude"));
}

}  // namespace heddle::ops::reduce
