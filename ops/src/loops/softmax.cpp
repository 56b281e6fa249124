#include "heddle/ir/profile.hpp"
#include "heddle/ops/arithmetic.hpp"
#include "heddle/ops/parts.hpp"
#include "heddle/ops/rows.hpp"
#include "heddle/ops/schedules.hpp"
#include "loops/long_rows.hpp"

namespace heddle {
namespace {

/// A softmax's two passes over a row, or over one part of it.
class SoftmaxPasses : public RowLanes {
 public:
  SoftmaxPasses(const Source& x, const Schedule& schedule, uint32_t splits = 1)
      : RowLanes(x, schedule, splits), x_(x) {}

  SoftmaxState measure() const {
    return accumulate([&](const Var& largest, const Var& total) {
      each_vector([&](Expr, Expr logits) {
        SoftmaxState next{largest.get()};
        for (const Expr& logit : unpack(logits)) next.max = max(next.max, logit);
        next.sum = total.get() * next.weight(largest.get());
        for (const Expr& weight : weights(next, logits)) next.sum = next.sum + weight;
        largest.set(next.max);
        total.set(next.sum);
      });
    });
  }

  /// Each of a row's workgroups merges in the same order, so they agree to the bit.
  SoftmaxState merge(const Source& states) const {
    return accumulate([&](const Var& largest, const Var& total) {
      x_.builder().loop(lane, states.extent(1).value, lanes, [&](Expr part) {
        const std::vector<Expr> state = states.load({row, part, 0}, 2);
        const SoftmaxState next =
            SoftmaxState{largest.get(), total.get()}.merge({state[0], state[1]});
        largest.set(next.max);
        total.set(next.sum);
      });
    });
  }

  void write(const SoftmaxState& whole, const Sink& y) const {
    const Expr inverse = whole.inverse_sum().named("inverse");
    each_vector([&](Expr col, Expr logits) {
      y.store_clipped({row, col}, unpack(pack(weights(whole, logits)) * inverse));
    });
  }

 private:
  /// The state of all the lanes, once `update` has given each its own.
  SoftmaxState accumulate(const std::function<void(const Var&, const Var&)>& update) const {
    Builder& builder = x_.builder();
    const Var largest = builder.var(builder.constant(f32, -kInfinity), "largest");
    const Var total = builder.var(0.0F, "total");
    update(largest, total);
    SoftmaxState whole{reduce_max(largest.get(), lanes)};
    whole.sum = reduce_add(total.get() * whole.weight(largest.get()), lanes);
    return whole;
  }

  void each_vector(const std::function<void(Expr col, Expr logits)>& body) const {
    // The same for any length, so that hidden logits after a row do not change its order of sums.
    constexpr uint32_t kWidth = 4;
    x_.builder().loop(start + lane * kWidth, length, lanes * kWidth, [&](Expr col) {
      std::vector<Expr> logits = x_.load_padded({row, col}, kWidth);
      for (uint32_t i = 0; i < kWidth; ++i)
        logits[i] = select(col + i < x_.extent(1).value, cast(f32, logits[i]), -kInfinity);
      body(col, pack(logits));
    });
  }

  /// A logit that is a product could be fused with its subtraction in one pass and not in the
  /// other, and the shares would not add up to 1. A select keeps it as it was rounded.
  std::vector<Expr> weights(const SoftmaxState& state, Expr logits) const {
    std::vector<Expr> each = unpack(logits);
    for (Expr& logit : each)
      logit = x_.is_plain() ? logit : select(logit > state.max, state.max, logit);
    return unpack(state.weight(pack(each)));
  }

  Source x_;
};

}  // namespace

// Subtracting before any scaling keeps a logit as low as -FLT_MAX finite.
Expr SoftmaxState::weight(Expr logit) const {
  return exp(logit - select(max == -kInfinity, 0.0F, max));
}

SoftmaxState SoftmaxState::merge(const SoftmaxState& other) const {
  SoftmaxState merged{heddle::max(max, other.max)};
  merged.sum = sum * merged.weight(max) + other.sum * merged.weight(other.max);
  return merged;
}

Expr SoftmaxState::inverse_sum() const { return select(sum == 0, 0.0F, 1 / sum); }

Expr SoftmaxState::log_sum() const { return select(sum == 0, -kInfinity, max + log(sum)); }

std::vector<Schedule> softmax_schedules(int64_t row_length, bool rows_are_contiguous,
                                        const Target& target) {
  const auto schedule = [](uint32_t threads, uint32_t lanes) {
    return Schedule{"rows", {{"threads", threads}, {"lanes", lanes}}};
  };
  const uint32_t threads = profile_of(target).workgroup_size;
  const Schedule shared = schedule(threads, covering(row_length / 8, 2, threads));
  const Schedule alone = schedule(threads, 1);
  if (rows_are_contiguous) return {shared, alone, schedule(128, 128)};
  return {alone, shared};
}

void softmax(const Source& x, const Sink& y, const Schedule& schedule,
             const std::function<Expr(Expr)>& extra_logit, const std::optional<Sink>& log_sums) {
  const SoftmaxPasses passes(x, schedule);
  SoftmaxState whole = passes.measure();
  if (extra_logit) whole = whole.merge({extra_logit(passes.row), 1});
  passes.write(whole, y);
  if (!log_sums) return;
  x.builder().if_(passes.is_first_lane, [&] {
    log_sums->store(unflatten(passes.row, log_sums->shape()), std::vector{whole.log_sum()});
  });
}

void ops::measure_softmax_parts(const Source& x, const Schedule& schedule) {
  const uint32_t splits = splits_of(schedule);
  const SoftmaxPasses part(x, schedule, splits);
  const Sink states = part_results(x.extent(0), splits, 2, f32, Access::write).sink();
  const SoftmaxState state = part.measure();
  x.builder().if_(part.is_first_lane, [&] {
    states.store({part.row, part.split, 0}, std::vector{state.max, state.sum});
  });
}

void ops::finish_softmax_parts(const Source& x, const Sink& y, const Schedule& schedule) {
  const uint32_t splits = splits_of(schedule);
  const SoftmaxPasses part(x, schedule, splits);
  part.write(part.merge(part_results(x.extent(0), splits, 2, f32, Access::read).source()), y);
}

}  // namespace heddle
