#include "builtin.hpp"
#include "heddle/ops/rows.hpp"

namespace heddle::ops::top_k {

constexpr uint32_t kNone = UINT32_MAX;

std::vector<TensorType> infer(const OpCall& call, Constraints& needs) {
  const TensorType& x = call.input("x");
  require(x.rank() >= 1 && x.element != boolean && x.element != i64, call, "x",
          "floats or integers of up to 32 bits, with an axis");
  const int64_t k = call.attributes.integer("k");
  needs.require(k >= 0 && k <= kMaxDim ? at_most(k, x.dim(-1)) : false,
                fmt::format("k is {}, and must be from 0 to the length of the last axis of {}", k,
                            to_string(x)));
  Shape shape = x.shape;
  shape.back() = k;
  const bool has_type = call.attributes.has("index_dtype");
  return {{x.element.scalar(), shape},
          {parse_element(has_type ? call.attributes.text("index_dtype") : "i32"), shape}};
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
std::vector<Program> build(const BuildContext& context) {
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

void add_entries(Entries& ops) {
  ops.add({
      .id = "math.top_k",
      .summary =
          "The k largest of each row, largest first. NaN is largest; ties go to the lowest index",
      .inputs = {{"x", "floats or integers", false, Reads::few_times}},
      .outputs = {"values", "indices"},
      .attributes = {{"k", "how many to take"},
                     {"index_dtype", "the type of 'indices', by default i32", "", {"i32", "i64"}}},
      .infer = infer,
      .build = build,
      .schedules =
          [](const OpCall& call, const Target& target) {
            return row_schedules(call, call.input("x").rank() - 1, target);
          },
  });
}

}  // namespace heddle::ops::top_k
