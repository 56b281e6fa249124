#include "builtin.hpp"
#include "heddle/ops/parts.hpp"
#include "heddle/ops/rows.hpp"

namespace heddle::ops::softmax {

std::vector<Program> build(const BuildContext& context) {
  Builder builder("nn.softmax");
  const Source x = along(context.source(builder, "x"), axis_of(context.call));
  heddle::softmax(x, along(context.sink(builder), axis_of(context.call)), context.schedule);
  return {builder.finish()};
}

void add_entries(Entries& ops) {
  ops.add({
      .id = "nn.softmax",
      .summary = "Softmax along an axis. A row of -inf gives zeros",
      .inputs = {{"x", "floats", false, Reads::few_times}},
      .attributes = {{"axis", "negative counts from the last", "-1"}},
      .infer =
          [](const OpCall& call, Constraints&) {
            require_floats(call, "x");
            axis_of(call);
            return std::vector{TensorType{call.input("x").element.scalar(), call.input("x").shape}};
          },
      .build = build,
      .schedules =
          [](const OpCall& call, const Target& target) {
            const size_t axis = axis_of(call);
            return softmax_schedules(call.input("x").shape[axis].size,
                                     axis + 1 == call.input("x").rank(), target);
          },
      .traits = {OpTraits::Kind::softmax},
  });
}

}  // namespace heddle::ops::softmax
