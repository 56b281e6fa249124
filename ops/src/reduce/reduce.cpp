#include "reduce/reduce.hpp"

#include "loops/monoid.hpp"
#include "loops/order.hpp"
#include "reduce/reducer.hpp"

namespace heddle::ops::reduce {

Element of_floats(const OpCall& call, Constraints&) {
  require_floats(call, "x");
  return call.input("x").element.scalar();
}

Element of_sum(const OpCall& call, Constraints&) {
  const Scalar x = call.input("x").element.scalar();
  return is_float(x) ? x : computed_in_or_i64(x);
}

Element of_extreme(const OpCall& call, Constraints&) {
  require(call.input("x").element != i64, call, "x", "floats, bools or integers of up to 32 bits");
  return call.input("x").element.scalar();
}

Element of_place(const OpCall& call, Constraints& needs) {
  of_extreme(call, needs);
  needs.require(at_most(1, call.input("x").shape[axis_of(call)]), "x",
                "at least 1 long on that axis");
  return i32;
}

Totals sum_of_each(const Parts& parts) {
  Totals sums;
  for (uint32_t total = 0; total < parts.all.extent(2).constant; ++total)
    sums.push_back(parts.row_of(total).sum(parts.all.type(), std::identity()));
  return sums;
}

Expr first_total(const Totals& totals) { return totals[0]; }

Reducer sum_reducer(const OpCall& call) {
  if (const Scalar type = sum_type(call); type != f32) {
    const auto measure = [type](const RowPasses& row) {
      return Totals{row.sum(type, std::identity())};
    };
    return {type, type, 1, measure, sum_of_each, first_total};
  }
  const auto measure = [](const RowPasses& row) {
    const WideSum sum = row.both_sums();
    return Totals{sum.plain, sum.again};
  };
  return {f32,
          f32,
          2,
          measure,
          sum_of_each,
          [](const Totals& sums) { return WideSum{sums[0], sums[1]}.value(); },
          [](const Totals& sums) { return Totals{sums[0], WideSum{sums[0], sums[1]}.shrunk()}; }};
}

Reducer mean_reducer(const OpCall& call) {
  Reducer mean = sum_reducer(call);
  mean.result = [length = call.input("x").shape[axis_of(call)]](const Totals& sums) {
    Builder& builder = sums[0].builder();
    const Expr count = Extent::of(builder, length).value;
    // A driver that need not keep NaN may take 0 / 0 to be 0.
    return select(count == 0, builder.constant(f32, NAN),
                  WideSum{sums[0], sums[1]}.value(cast(f32, count)));
  };
  return mean;
}

Reducer product_reducer(const OpCall& call) {
  const Monoid product = Monoid::of("mul", folded_in("mul", call));
  return {product.type,
          product.total_type,
          1,
          [product](const RowPasses& row) { return Totals{product.fold(row, product.total_of)}; },
          [product](const Parts& parts) { return Totals{product.fold(parts.row_of(0))}; },
          [product](const Totals& totals) { return product.value_of(totals[0]); }};
}

/// It is 0 for no values.
Expr largest_key(const RowPasses& row, const std::function<Expr(Expr value)>& key) {
  const Var largest = row.lane.builder().var(0U, "largest");
  row.each_vector([&](Expr, const std::vector<Expr>& values) {
    for (const Expr& value : values) largest.set(max(largest.get(), key(value)));
  });
  return reduce_max(largest.get(), row.lanes);
}

Reducer by_key(Scalar type, const std::function<Expr(Expr value)>& key,
               const std::function<Expr(Expr key)>& value) {
  return {type,
          u32,
          1,
          [key](const RowPasses& row) { return Totals{largest_key(row, key)}; },
          [](const Parts& parts) { return Totals{largest_key(parts.row_of(0), std::identity())}; },
          [value](const Totals& keys) { return value(keys[0]); }};
}

/// Magnitudes are in the order of their bits, where NaN is above infinity.
Reducer magnitude_reducer(const OpCall&) {
  return by_key(
      f32, [](Expr value) { return bitcast(u32, value) & 0x7fffffff; },
      [](Expr key) { return bitcast(f32, key); });
}

Scalar ordered_in(const OpCall& call) {
  const Scalar x = call.input("x").element.scalar();
  return x == boolean ? u32 : computed_in(x);
}

Expr value_or_least(Scalar type, Expr key) {
  return type == f32 ? select(key == 0, -kInfinity, value_of_key(f32, key))
                     : value_of_key(type, key);
}

Reducer max_reducer(const OpCall& call) {
  return by_key(ordered_in(call), key_of, std::bind_front(value_or_least, ordered_in(call)));
}

Reducer min_reducer(const OpCall& call) {
  const Scalar type = ordered_in(call);
  const auto reversed = [](Expr value) {
    return value.type() == f32 ? bitcast(f32, bitcast(u32, value) ^ 0x80000000U) : ~value;
  };
  return by_key(
      type, [=](Expr value) { return key_of(reversed(value)); },
      [=](Expr key) { return reversed(value_or_least(type, key)); });
}

Entry first_largest(const RowPasses& row) {
  Builder& builder = row.lane.builder();
  const Var key = builder.var(0U, "largest");
  const Var col = builder.var(UINT32_MAX, "column");
  row.each_vector([&](Expr first, const std::vector<Expr>& values) {
    for (size_t i = 0; i < values.size(); ++i) {
      const Entry own{key_of(values[i]), first + i};
      col.set(select(own.is_ahead_of({key.get(), col.get()}), own.col, col.get()));
      key.set(max(own.key, key.get()));
    }
  });
  const Expr top = reduce_max(key.get(), row.lanes);
  return {top, reduce_min(select(key.get() == top, col.get(), UINT32_MAX), row.lanes)};
}

Reducer argmax_reducer(const OpCall& call) {
  const auto measure = [](const RowPasses& row) {
    const Entry first = first_largest(row);
    return Totals{first.key, first.col};
  };
  const auto merge = [](const Parts& parts) {
    const RowPasses keys = parts.row_of(0);
    const Entry part = first_largest(keys);
    return Totals{part.key,
                  parts.all.at({keys.row, min(part.col, parts.all.extent(1).value - 1), 1})};
  };
  return {ordered_in(call), u32, 2, measure, merge, [](const Totals& entry) { return entry[1]; }};
}

/// Its totals are the largest value, and the sum of exp(value − that).
Reducer logsumexp_reducer(const OpCall&) {
  const auto largest = [](const RowPasses& row) {
    return value_or_least(f32, largest_key(row, key_of));
  };
  // The minimum keeps a value that is a fused product from passing its own rounding.
  const auto weight = [](Expr value, Expr top) {
    return exp(min(value, top) - select(is_finite(top), top, 0));
  };
  const auto measure = [=](const RowPasses& row) {
    const Expr top = largest(row);
    return Totals{top, row.sum(f32, [&](Expr value) { return weight(value, top); })};
  };
  const auto merge = [=](const Parts& parts) {
    const RowPasses tops = parts.row_of(0);
    const Expr top = largest(tops);
    const Var sum = top.builder().var(0.0F, "sum");
    tops.each_vector([&](Expr first, const std::vector<Expr>& values) {
      for (size_t i = 0; i < values.size(); ++i)
        sum.set(sum.get() + weight(values[i], top) * parts.all.at({tops.row, first + i, 1}));
    });
    return Totals{top, reduce_add(sum.get(), tops.lanes)};
  };
  return {f32, f32, 2, measure, merge, [](const Totals& both) {
            return select(is_finite(both[0]), both[0] + log(both[1]), both[0]);
          }};
}

void add_entries(Entries& ops) {
  const char* ordered = "floats, integers or bools";
  ops.add(reduction_op("sum", "The sum", "floats or integers. Bytes and bools give i32", of_sum,
                       sum_reducer));
  ops.add(reduction_op("prod", "The product", "floats or integers. Bytes and bools give i32",
                       of_sum, product_reducer));
  ops.add(reduction_op("mean", "The mean", "floats", of_floats, mean_reducer));
  ops.add(reduction_op("amax", "The largest magnitude", "floats", of_floats, magnitude_reducer));
  ops.add(reduction_op("reduce_max", "The largest value", ordered, of_extreme, max_reducer));
  ops.add(reduction_op("reduce_min", "The least value", ordered, of_extreme, min_reducer));
  ops.add(reduction_op("logsumexp", "log(sum(exp(x)))", "floats", of_floats, logsumexp_reducer));
  OpEntry argmax = reduction_op("argmax", "The first index of the largest value, or of NaN,",
                                ordered, of_place, argmax_reducer);
  argmax.attributes.push_back({"dtype", "another type for the output", "", {"i32", "i64"}});
  ops.add(argmax);
}

}  // namespace heddle::ops::reduce
