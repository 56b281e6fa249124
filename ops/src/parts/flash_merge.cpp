#include "parts/flash_merge.hpp"

#include "builtin.hpp"

namespace heddle::detail {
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

Expr normaliser(const SoftmaxState& keys, const std::optional<Source>& sinks, Expr head) {
  if (!sinks) return keys.inverse_sum();
  const SoftmaxState all = keys.merge({cast(f32, sinks->at({head})), 1});
  return all.weight(keys.max) * all.inverse_sum();
}

std::optional<Source> sinks_of(const BuildContext& context, Builder& builder) {
  return context.call.has("sinks") ? std::optional(context.source(builder, "sinks")) : std::nullopt;
}

Program merge_splits(const BuildContext& context, std::string_view name, uint32_t splits) {
  Builder builder(std::string(name) + ".merge");
  const Partials partials(context, builder, splits, Access::read);
  const std::optional<Source> sinks = sinks_of(context, builder);
  const Sink y = context.sink(builder);
  const auto merged = [&](const Coords& at) {
    const Var largest = builder.var(builder.constant(f32, -kInfinity), "largest");
    const Var total = builder.var(0.0F, "total");
    const Var output = builder.var(0.0F, "output");
    const Coords row(at.begin(), at.end() - 1);
    builder.loop(0, splits, 1, [&](Expr split) {
      const std::vector<Expr> state =
          partials.states.source().load(followed_by(row, {split, 0}), 2);
      const Expr part = partials.outputs.source().at(followed_by(row, {split, at.back()}));
      const SoftmaxState so_far{largest.get(), total.get()};
      const SoftmaxState next = so_far.merge({state[0], state[1]});
      output.set(output.get() * next.weight(so_far.max) + part * next.weight(state[0]));
      largest.set(next.max);
      total.set(next.sum);
    });
    return output.get() * normaliser({largest.get(), total.get()}, sinks, at[1]);
  };
  copy(Source::computed(builder, f32, y.shape(), merged), y);
  return builder.finish();
}

}  // namespace heddle::detail
