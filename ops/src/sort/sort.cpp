#include "builtin.hpp"
#include "heddle/ops/rows.hpp"
#include "loops/sorting.hpp"

namespace heddle::ops::sort {

std::vector<Program> build(const BuildContext& context) {
  const size_t axis = axis_of(context.call);
  const auto source = [&](Builder& builder) {
    const Source x = context.source(builder, "x");
    return x.as(computed_in(x.type()));
  };
  const auto keys = [&](Builder& builder) {
    return source(builder).map(u32, [&](Expr value, const Coords&) {
      return context.call.attributes.flag("descending") ? key_of(value) : ~key_of(value);
    });
  };
  const auto output = [&](Builder& builder) -> SortedRows::Emit {
    const Source x = along(source(builder), axis);
    const Sink values = along(context.sink(builder, "values"), axis);
    const Sink indices = along(context.sink(builder, "indices"), axis);
    return [=](Expr row, Expr place, const Entry& entry) {
      values.store({row, place}, x.load({row, entry.col}, 1));
      indices.store({row, place}, std::vector{bitcast(i32, entry.col)});
    };
  };
  return merge_sort("math.sort", {context.call.input("x").shape, axis, keys, output},
                    context.schedule);
}

std::vector<Schedule> schedules(const OpCall& call, const Target& target) {
  return sort_schedules(call.input("x").shape[axis_of(call)], target);
}

std::vector<TensorType> infer(const OpCall& call, Constraints&) {
  const TensorType& x = call.input("x");
  require(x.element != i64, call, "x", "floats, bools or integers of up to 32 bits");
  axis_of(call);
  return {{x.element.scalar(), x.shape},
          {parse_element(call.attributes.text("index_dtype")), x.shape}};
}

void add_entries(Entries& ops) {
  ops.add({
      .id = "math.sort",
      .summary = "A stable sort along an axis. NaN is largest",
      .inputs = {{"x", "floats, integers or bools", false, Reads::few_times}},
      .outputs = {"values", "indices"},
      .attributes = {{"axis", "negative counts from the last", "-1"},
                     {"descending", "the largest comes first", "false", {"false", "true"}},
                     {"index_dtype", "the type of 'indices'", "i32", {"i32", "i64"}}},
      .infer = infer,
      .build = build,
      .schedules = schedules,
  });
}

}  // namespace heddle::ops::sort
