#include "builtin.hpp"
#include "excerpts.hpp"
#include "heddle/ops/rows.hpp"
#include "math/arithmetic.hpp"
#include "math/sum_reference.hpp"

namespace heddle::detail::inline ops {
namespace {

size_t axis_of_x(const OpCall& call) { return axis_of(call.attributes, call.input("x").rank()); }

/// A sum of integers wraps only if it is to be an integer.
Scalar sum_type(const OpCall& call) {
  const Scalar x = call.input("x").element.scalar();
  const Scalar y = call.outputs[0].element.scalar();
  constexpr int64_t kMostBytes = 1 << 23;
  const Dim& length = call.input("x").shape[axis_of_x(call)];
  const bool may_wrap =
      size_of(x) == 4 || (length.is_named() ? length.bound : length.size) > kMostBytes;
  if (may_wrap && is_float(y)) return f32;
  return is_signed(x) || is_float(x) || y != u32 ? computed_in(x) : u32;
}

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
  const Source x = along(given.as(sum_type(context.call)), axis_of_x(context.call));
  const Sink y = along(context.sink(builder), axis_of_x(context.call));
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

Estimate reduce_on_host(std::string_view name, Scalar type, const std::vector<Estimate>& row) {
  if (type != f32) {
    uint32_t sum = 0;
    for (const Estimate& term : row) sum += uint32_t(int64_t(term.value));
    return from_bits(type, sum);
  }
  if (name == "sum") return sum_on_host(row);
  if (name == "mean") return sum_on_host(row) / rounded(double(row.size()));
  double largest = 0;
  for (const Estimate& term : row) {
    if (std::isnan(term.value) || std::abs(term.value) > largest) largest = std::abs(term.value);
  }
  return largest;
}

Expected reference(std::string_view name, const OpCall& call, const std::vector<double>& x) {
  const TensorType& type = call.input("x");
  const size_t axis = axis_of_x(call);
  const int64_t length = type.shape[axis].size;
  const int64_t stride = planned_count(std::span(type.shape).subspan(axis + 1));
  const bool converts = is_integer(type.element.scalar()) && sum_type(call) == f32;
  const auto term = [&](double value) { return converts ? rounded(value) : Estimate(value); };
  Expected expected;
  for (int64_t place = 0; place < call.outputs[0].count(); ++place) {
    std::vector<Estimate> row;
    for (int64_t i = 0; i < length; ++i)
      row.push_back(term(x[(place / stride * length + i) * stride + place % stride]));
    expected.values.push_back(reduce_on_host(name, sum_type(call), row));
  }
  return expected;
}

Case golden(std::vector<double> result) {
  return {"golden",
          {{"x", "f32[3,4]", data::values({1, -8, 2, 3, 1, NAN, 2, 3, 0, 1, -kInfinity, 2})}},
          {},
          {data::values(std::move(result))}};
}

std::vector<Case> cases(std::string_view name) {
  if (name == "sum") {
    return {golden({-2, NAN, -kInfinity}),
            {"beyond f16", {{"x", "f16[2,1048]", data::uniform(50, 150)}}, {{"dtype", "f32"}}},
            {"integers wrap", {{"x", "i32[9,2,5]", data::uniform(0, 2e9)}}, {{"axis", "0"}}},
            {"bytes give i32",
             {{"x", "u8[4]", data::values({200, 200, 200, 200})}},
             {},
             {data::values({800})}},
            {"integers to a float do not wrap",
             {{"x", "i32[3,8]", data::uniform(1e9, 2e9)}},
             {{"dtype", "f32"}}},
            {"an empty sum", {{"x", "f32[3,0]"}}, {}, {data::values({0, 0, 0})}}};
  }
  if (name == "mean") {
    return {
        golden({-0.5, NAN, -kInfinity}),
        {"the mean of nothing", {{"x", "f32[2,0]"}}, {}, {data::values({NAN, NAN})}},
        {"a named middle axis", {{"x", "bf16[3,n,6]"}}, {{"axis", "-2"}}, {}, {{"n", 37}}, true}};
  }
  return {golden({8, NAN, kInfinity}), {"a format", {{"x", "q4_0[m,96]"}}, {}, {}, {{"m", 70}}}};
}

OpEntry reduction_op(const std::string& name, const std::string& summary) {
  return {
      .id = "math." + name,
      .category = "math",
      .summary = summary + " along an axis, which stays with size 1",
      .inputs = {{"x", name == "sum" ? "floats or integers. Bytes and bools give i32" : "floats",
                  false, Reads::few_times}},
      .attributes = {{"axis", "negative counts from the last", "-1"}},
      .infer =
          [name](const OpCall& call, Constraints&) {
            TensorType y{call.input("x").element.scalar(), call.input("x").shape};
            if (name != "sum") require_floats(call, "x");
            if (!is_float(y.element.scalar())) y.element = computed_in(y.element.scalar());
            y.shape[axis_of_x(call)] = 1;
            return std::vector{y};
          },
      .build = [name](const BuildContext& context) { return std::vector{reduce(name, context)}; },
      .schedules =
          [](const OpCall& call, const Target& target) {
            return row_schedules(call, axis_of_x(call), target);
          },
      .reference =
          SampledReference{[name](const OpCall& call, const Named<HostTensor>& inputs) {
                             return std::vector{reference(name, call, inputs.at("x").values())};
                           },
                           excerpt_of_rows},
      .cases = [name] { return cases(name); },
  };
}

}  // namespace

std::vector<OpEntry> reduction_ops() {
  return {reduction_op("sum", "The sum"), reduction_op("mean", "The mean"),
          reduction_op("amax", "The largest magnitude")};
}

}  // namespace heddle::detail::inline ops
