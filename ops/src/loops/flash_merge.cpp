#include "loops/flash_merge.hpp"

#include "heddle/ops/arithmetic.hpp"
#include "heddle/ops/operands.hpp"

namespace heddle::ops {
namespace {

Extents split_shape(const BuildContext& context, Builder& builder, uint32_t splits,
                    const Dim& last) {
  Shape shape = context.call.outputs[0].shape;
  shape.back() = splits;
  shape.push_back(last);
  return extents_of(builder, shape);
}

}  // namespace

Partials::Partials(const BuildContext& context, Builder& builder, uint32_t splits, Access access)
    : states(builder, "partial_states", access, f32, split_shape(context, builder, splits, 2)),
      outputs(builder, "partial_outputs", access, f32,
              split_shape(context, builder, splits, context.call.outputs[0].dim(-1))) {}

SoftmaxState with_sink(const SoftmaxState& keys, const std::optional<Source>& sinks, Expr head) {
  return sinks ? keys.merge({cast(f32, sinks->at({head})), 1}) : keys;
}

Expr share_of(const SoftmaxState& part, const SoftmaxState& whole) {
  return part.sum * whole.weight(part.max) * whole.inverse_sum();
}

Program merge_splits(const BuildContext& context, std::string_view name, uint32_t splits) {
  Builder builder(std::string(name) + ".merge");
  const Partials partials(context, builder, splits, Access::read);
  const std::optional<Source> sinks = optional_source(context, builder, "sinks");
  const Sink y = context.sink(builder);
  const auto merged = [&](const Coords& at) {
    const Var largest = builder.var(builder.constant(f32, -kInfinity), "largest");
    const Var total = builder.var(0.0F, "total");
    const Coords row(at.begin(), at.end() - 1);
    const auto state_of = [&](Expr split) {
      const std::vector<Expr> state =
          partials.states.source().load(followed_by(row, {split, 0}), 2);
      return SoftmaxState{state[0], state[1]};
    };
    builder.loop(0, splits, 1, [&](Expr split) {
      const SoftmaxState next = SoftmaxState{largest.get(), total.get()}.merge(state_of(split));
      largest.set(next.max);
      total.set(next.sum);
    });
    // The shares add up to at most 1, so no sum passes the largest value.
    const SoftmaxState whole = with_sink({largest.get(), total.get()}, sinks, at[1]);
    const Var output = builder.var(0.0F, "output");
    builder.loop(0, splits, 1, [&](Expr split) {
      const Expr mean = partials.outputs.source().at(followed_by(row, {split, at.back()}));
      output.set(fma(mean, share_of(state_of(split), whole), output.get()));
    });
    return output.get();
  };
  copy(Source::computed(builder, f32, y.shape(), merged), y);
  return builder.finish();
}

}  // namespace heddle::ops
