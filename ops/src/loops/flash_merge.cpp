#include "loops/flash_merge.hpp"

#include "heddle/ops/arithmetic.hpp"
#include "heddle/ops/operands.hpp"
#include "heddle/ops/schedules.hpp"

namespace heddle::ops {
namespace {

/// Each split's running state and the weighted mean of its values. The split is one more axis of
/// `y`, before its last.
struct Partials {
  Partials(const BuildContext& context, Builder& builder, uint32_t splits, Access access)
      : states(builder, "partial_states", access, f32, shape(context, builder, splits, 2)),
        means(builder, "partial_outputs", access, f32,
              shape(context, builder, splits, context.call.outputs[0].dim(-1))) {}

  static Extents shape(const BuildContext& context, Builder& builder, uint32_t splits,
                       const Dim& last) {
    Shape all = context.call.outputs[0].shape;
    all.back() = splits;
    all.push_back(last);
    return extents_of(builder, all);
  }

  Scratch states, means;
};

/// The state of a row's keys with its sink counted too, if it has one.
SoftmaxState with_sink(const SoftmaxState& keys, const std::optional<Source>& sinks, Expr head) {
  return sinks ? keys.merge({cast(f32, sinks->at({head})), 1}) : keys;
}

/// How much of a row's weight lies in one part of it.
Expr share_of(const SoftmaxState& part, const SoftmaxState& whole) {
  return part.sum * whole.weight(part.max) * whole.inverse_sum();
}

}  // namespace

FlashResults::FlashResults(const BuildContext& context, Builder& builder, uint32_t splits) {
  if (splits == 1) {
    sinks_ = optional_source(context, builder, "sinks");
    means_ = context.sink(builder);
    log_sums_ = log_sum_sink(context, builder);
    return;
  }
  const Partials partials(context, builder, splits, Access::write);
  states_ = partials.states.sink();
  means_ = partials.means.sink();
}

void FlashResults::store(TileKernel& kernel, const FlashOperands& in, const QueryTile& rows,
                         const Attended& result) const {
  const Sequence& sequence = *in.sequence;
  const auto share = [&](Expr peak, Expr total, Expr row) {
    return share_of({peak, total},
                    with_sink({peak, total}, sinks_, sequence.head_of(rows.first_row + row)));
  };
  const Tile mean = !sinks_ ? result.mean
                            : result.mean * map(f32, share, result.peak, result.total,
                                                kernel.row_indices(in.schedule.tile_rows()));
  kernel.store(sequence.rows_of(means_.value(), states_ ? in.split : Expr{}), mean, rows.first_row,
               in.first_value);
  if (!states_ && !log_sums_) return;
  const auto store_state = [&](Expr down, Expr, std::span<const Expr> state) {
    const Expr row = rows.first_row + down;
    if (states_) return sequence.rows_of(*states_, in.split).store_clipped({row, 0}, state);
    const Expr head = sequence.head_of(row);
    kernel.builder().if_(row < sequence.rows(), [&] {
      log_sums_->store(sequence.place(head, row / sequence.group),
                       std::vector{with_sink({state[0], state[1]}, sinks_, head).log_sum()});
    });
  };
  kernel.builder().if_(in.first_value == 0, [&] {
    kernel.visit(std::array<TileOperand, 2>{result.peak, result.total}, store_state);
  });
}

/// Some lanes share the splits of each few values, so that many splits do not take long.
Program merge_splits(const BuildContext& context, uint32_t splits) {
  constexpr uint32_t kInvocations = 64;
  Builder builder(flash_name(context.call) + ".merge", {kInvocations});
  const Partials partials(context, builder, splits, Access::read);
  const Source states = partials.states.source();
  const std::optional<Source> sinks = optional_source(context, builder, "sinks");
  const Sink y = context.sink(builder);
  const uint32_t width = y.extent(-1).common_run(4);
  const uint32_t lanes = context.target.cpu_class ? 1 : covering(splits / 4, 1, 16);
  Extents vectors = y.shape();
  vectors.back() = {vectors.back().value / width};
  const Expr count = product(builder, vectors).value;
  builder.grid(ceil_div(count, kInvocations / lanes));
  const Expr index = builder.group_id(0) * (kInvocations / lanes) + builder.local_index() / lanes;
  const Expr lane = builder.local_index() % lanes;
  Coords row = unflatten(min(index, count - 1), vectors);
  const Expr col = row.back() * width;
  row.pop_back();
  const auto each_split = [&](const std::function<void(Expr split, const SoftmaxState&)>& body) {
    builder.loop(lane, splits, lanes, [&](Expr split) {
      const std::vector<Expr> state = states.load(followed_by(row, {split, 0}), 2);
      body(split, {state[0], state[1]});
    });
  };

  const Var peak = builder.var(builder.constant(f32, -kInfinity), "peak");
  const Var total = builder.var(0.0F, "total");
  each_split([&](Expr, const SoftmaxState& part) {
    const SoftmaxState next = SoftmaxState{peak.get(), total.get()}.merge(part);
    peak.set(next.max);
    total.set(next.sum);
  });
  SoftmaxState whole{reduce_max(peak.get(), lanes)};
  whole.sum = lanes == 1 ? total.get() : reduce_add(total.get() * whole.weight(peak.get()), lanes);
  whole = with_sink(whole, sinks, row[1]);
  // The shares add up to at most 1, so no sum passes the largest value.
  const Var output = builder.var(pack(std::vector(width, builder.constant(f32, 0))), "output");
  each_split([&](Expr split, const SoftmaxState& part) {
    const Expr means = pack(partials.means.source().load(followed_by(row, {split, col}), width));
    output.set(fma(means, share_of(part, whole), output.get()));
  });
  std::vector<Expr> results = unpack(output.get());
  for (Expr& result : results) result = reduce_add(result, lanes);
  builder.if_(index < count && lane == 0, [&] { y.store(followed_by(row, {col}), results); });
  if (const std::optional<Sink> log_sums = log_sum_sink(context, builder))
    builder.if_(index < count && lane == 0 && col == 0,
                [&] { log_sums->store(row, std::vector{whole.log_sum()}); });
  return builder.finish();
}

}  // namespace heddle::ops
