#include <numeric>
#include <tuple>

#include "builtin.hpp"
#include "excerpts.hpp"
#include "heddle/ops/rows.hpp"
#include "math/arithmetic.hpp"

namespace heddle::detail::inline ops {
namespace of_top_k {

constexpr uint32_t kNone = UINT32_MAX;

std::vector<TensorType> infer_top_k(const OpCall& call, Constraints& needs) {
  const TensorType& x = call.input("x");
  require(x.rank() >= 1 && x.element != boolean, call, "x", "floats or integers, with an axis");
  const int64_t k = call.attributes.integer("k");
  needs.require(k >= 0 && k <= kMaxDim ? at_most(k, x.dim(-1)) : false,
                fmt::format("k is {}, and must be from 0 to the length of the last axis of {}", k,
                            to_string(x)));
  Shape shape = x.shape;
  shape.back() = k;
  return {{x.element.scalar(), shape}, {i32, shape}};
}

/// An unsigned number in the values' order. Both zeros share one, and so does every NaN, above
/// infinity's. No float's is 0.
Expr key_of(Expr value) {
  constexpr uint32_t kSign = 0x80000000;
  constexpr uint32_t kNan = 0x7f800001;
  const Expr bits = bitcast(u32, value);
  if (value.type() != f32) return value.type() == i32 ? bits ^ kSign : bits;
  const Expr magnitude = min(bits & ~kSign, kNan);
  return select(bits >= kSign && magnitude < kNan, kSign - magnitude, kSign + magnitude);
}

// Each lane offers its best value. The best offer is taken, and only its lane looks for another.
std::vector<Program> build_top_k(const BuildContext& context) {
  Builder builder("math.top_k");
  const Source given = context.source(builder, "x");
  const Source x = given.as(computed_in(given.type())).rows();
  const Sink values = context.sink(builder, "values").rows();
  const Sink indices = context.sink(builder, "indices").rows();
  const RowPasses row(x, context.schedule);

  const Var best = builder.var(0U, "best");
  const Var best_col = builder.var(kNone, "best_col");
  const auto offer = [&](const std::function<Expr(Expr key, Expr col)>& is_left) {
    row.each_vector([&](Expr first, const std::vector<Expr>& run) {
      for (size_t i = 0; i < run.size(); ++i) {
        const Expr key = key_of(run[i]);
        Expr wins = key > best.get();
        if (x.type() != f32) wins = wins || best_col.get() == kNone;
        wins = wins && is_left(key, first + i);
        best.set(select(wins, key, best.get()));
        best_col.set(select(wins, first + i, best_col.get()));
      }
    });
  };

  offer([](Expr, Expr) { return Expr(true); });
  const Expr k = values.extent(1).value;
  const auto take = [&](Expr place) {
    const Expr top = reduce_max(best.get(), row.lanes);
    const Expr mine = best_col.get();
    const Expr col = reduce_min(select(best.get() == top, mine, kNone), row.lanes);
    builder.if_(mine == col && col != kNone, [&] {
      values.store({row.row, place}, x.load({row.row, col}, 1));
      indices.store({row.row, place}, std::vector{bitcast(i32, col)});
      builder.if_(place + 1 < k, [&] {
        best.set(0);
        best_col.set(kNone);
        offer([&](Expr key, Expr other) { return key < top || (key == top && other > col); });
      });
    });
  };
  builder.loop(0, k, 1, take, Unroll::never);
  return {builder.finish()};
}

std::vector<Expected> top_k_reference(const OpCall& call, const Named<HostTensor>& inputs) {
  const std::vector<double> x = inputs.at("x").values();
  std::vector<size_t> order(call.input("x").dim(-1).size);
  std::vector<Expected> expected(2);
  for (size_t first = 0; first < x.size(); first += order.size()) {
    const std::span<const double> row = std::span(x).subspan(first);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](size_t col) {
      const bool is_number = !std::isnan(row[col]);
      return std::tuple(is_number, is_number ? -row[col] : 0, col);
    });
    for (const size_t col : std::span(order).first(call.outputs[0].dim(-1).size)) {
      expected[0].values.emplace_back(row[col]);
      expected[1].values.emplace_back(double(col));
    }
  }
  return expected;
}

std::vector<Case> top_k_cases() {
  return {
      {"golden",
       {{"x", "f32[8]", data::values({-0.0, 3, -kInfinity, -NAN, 3, kInfinity, 0, -1})}},
       {{"k", "8"}},
       {data::values({NAN, kInfinity, 3, 3, 0, 0, -1, -kInfinity}),
        data::values({3, 5, 1, 4, 0, 6, 7, 2})}},
      {"the best of many, with ties", {{"x", "bf16[m,3000]"}}, {{"k", "1"}}, {}, {{"m", 2}}},
      {"experts", {{"x", "f16[3,3,256]"}}, {{"k", "8"}, {"dtype", "f32"}}, {}, {}, true},
      {"NaN and infinities in long rows",
       {{"x", "f16[3,256]", data::by_index([](int64_t i) {
           return i % 97 == 5   ? NAN
                  : i % 61 == 7 ? kInfinity
                  : i % 3 == 0  ? -kInfinity
                                : std::sin(double(i));
         })}},
       {{"k", "12"}}},
      {"the least integers",
       {{"x", "i32[3,n]",
         data::by_index([](int64_t i) { return i % 3 == 0 ? double(i) : -0x1p31; })}},
       {{"k", "19"}},
       {},
       {{"n", 21}}},
  };
}

}  // namespace of_top_k

OpEntry top_k_op() {
  using namespace of_top_k;
  return {
      .id = "math.top_k",
      .category = "math",
      .summary =
          "The k largest of each row, largest first. NaN is largest; ties go to the lowest index",
      .inputs = {{"x", "floats or integers", false, Reads::few_times}},
      .outputs = {"values", "indices"},
      .attributes = {{"k", "how many to take"}},
      .infer = infer_top_k,
      .build = build_top_k,
      .schedules =
          [](const OpCall& call, const Target& target) {
            return row_schedules(call, call.input("x").rank() - 1, target);
          },
      .reference = SampledReference{top_k_reference, excerpt_of_rows},
      .cases = top_k_cases,
  };
}

}  // namespace heddle::detail::inline ops
