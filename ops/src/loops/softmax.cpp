#include "heddle/ir/profile.hpp"
#include "heddle/ops/arithmetic.hpp"
#include "heddle/ops/parts.hpp"
#include "heddle/ops/rows.hpp"
#include "heddle/ops/schedules.hpp"

namespace heddle {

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
             const std::function<Expr(Expr)>& extra_logit) {
  Builder& builder = x.builder();
  const RowLanes place(x, schedule);
  const uint32_t lanes = place.lanes;
  const Expr row = place.row;
  // The same for any length, so that hidden logits after a row do not change its order of sums.
  constexpr uint32_t kWidth = 4;
  const auto each_vector = [&](const std::function<void(Expr col, Expr logits)>& body) {
    builder.loop(place.lane * kWidth, place.length, lanes * kWidth, [&](Expr col) {
      std::vector<Expr> logits = x.load_padded({row, col}, kWidth);
      for (uint32_t i = 0; i < kWidth; ++i)
        logits[i] = select(col + i < x.extent(1).value, cast(f32, logits[i]), -kInfinity);
      body(col, pack(logits));
    });
  };

  // A logit that is a product could be fused with its subtraction in one pass and not in the
  // other, and the shares would not add up to 1. A select keeps it as it was rounded.
  const auto weights = [&](const SoftmaxState& state, Expr logits) {
    std::vector<Expr> each = unpack(logits);
    for (Expr& logit : each)
      logit = x.is_plain() ? logit : select(logit > state.max, state.max, logit);
    return unpack(state.weight(pack(each)));
  };

  const Var largest = builder.var(builder.constant(f32, -kInfinity), "largest");
  const Var total = builder.var(0.0F, "total");
  each_vector([&](Expr, Expr logits) {
    SoftmaxState next{largest.get()};
    for (const Expr& logit : unpack(logits)) next.max = max(next.max, logit);
    next.sum = total.get() * next.weight(largest.get());
    for (const Expr& weight : weights(next, logits)) next.sum = next.sum + weight;
    largest.set(next.max);
    total.set(next.sum);
  });

  SoftmaxState whole{reduce_max(largest.get(), lanes)};
  whole.sum = reduce_add(total.get() * whole.weight(largest.get()), lanes);
  if (extra_logit) whole = whole.merge({extra_logit(row), 1});
  const Expr inverse = whole.inverse_sum().named("inverse");
  each_vector([&](Expr col, Expr logits) {
    y.store_clipped({row, col}, unpack(pack(weights(whole, logits)) * inverse));
  });
}

}  // namespace heddle
