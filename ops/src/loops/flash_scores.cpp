#include "loops/flash_scores.hpp"

#include <numbers>

#include "heddle/ops/arithmetic.hpp"

namespace heddle::ops {
namespace {

Expr late_scale(const FlashOperands& in) {
  return in.schedule.uses_matrix_units() ? in.scoring.plain_scale() : Expr{};
}

Expr finite_peak(Expr peak) { return select(peak == -kInfinity, 0.0F, peak); }

}  // namespace

FlashScores::FlashScores(TileKernel& kernel, const FlashOperands& in, const QueryTile& rows)
    : kernel_(kernel), in_(in), rows_(rows) {
  if (const int64_t head = in.q.extent(-1).constant; head > 0 && head <= kLargestStagedHead)
    queries_ = in.queries(kernel, rows, 0, in.schedule.padded(head));
}

Tile FlashScores::products(Expr key, const std::optional<Tile>& loaded) const {
  if (queries_)
    return dot(*queries_,
               transpose(loaded ? *loaded : in_.keys(kernel_, key, 0, queries_->shape().cols)));
  const Extent& head = in_.q.extent(-1);
  const uint32_t step = in_.schedule.padded(head.common_run(32));
  Tile sum = kernel_.zeros(f32, {in_.schedule.tile_rows(), in_.schedule.keys});
  kernel_.builder().loop(0, head.value, step, [&](Expr first) {
    const Tile queries = in_.queries(kernel_, rows_, first, step);
    sum.set(dot(queries, transpose(in_.keys(kernel_, key, first, step)), sum));
  });
  return sum;
}

Tile FlashScores::at(Expr key, const std::optional<Tile>& loaded) const {
  const Sequence& sequence = *in_.sequence;
  const Scoring& scoring = in_.scoring;
  const Tile row = kernel_.row_indices(in_.schedule.tile_rows());
  const Tile col = kernel_.col_indices(in_.schedule.keys);
  const auto logit = [&](Expr product, Expr down, Expr across) {
    // An overflow has to show in the output, and -inf or a cap would hide it.
    if (in_.rounds_scores)
      product = in_.keeps_specials ? fma(product, 0.0F, product)
                                   : select(is_finite(product), product, NAN);
    product = in_.narrow_q.restore(in_.narrow_k.restore(product));
    if (!late_scale(in_).empty()) return product;
    return scoring.visible_logit(product, in_.site(rows_, down, key + across), sequence.key_count);
  };
  Tile logits = kernel_.variable(map(f32, logit, products(key, loaded), row, col));

  const auto hide = [&](Expr value, Expr down, Expr across) {
    value = scoring.hide_invisible(value, in_.site(rows_, down, key + across), sequence.key_count);
    return select(sequence.has_key(key, across), value, -kInfinity);
  };
  // Only a tile on the edge of what its queries see pays for comparing each key.
  const Expr on_edge =
      key < scoring.visible(rows_.last_query, sequence.key_count).first ||
      scoring.visible(rows_.first_query, sequence.key_count).second < key + in_.schedule.keys;
  kernel_.builder().if_(on_edge || !sequence.has_all_keys(key),
                        [&] { logits.set(map(f32, hide, logits, row, col)); });
  return logits;
}

Exponentials::Exponentials(const FlashOperands& in)
    : scale_(late_scale(in)), boost_(in.type == f16 ? kWeightBoost : 1) {}

/// What a row's products are multiplied by on their way into exp2. Past 2²² the rounding of `peak`
/// · rate could overflow a weight, and an f32 logit has no fraction left to lose. There the rate
/// shrinks to about 2²² / `peak`, which negating the exponent gives.
Expr Exponentials::rate_under(Expr peak) const {
  constexpr uint32_t kExponents = (2 * 127 + 22U) << 23;
  return bitcast(f32, min(bitcast(u32, scale_ * std::numbers::log2e),
                          kExponents - bitcast(u32, abs(finite_peak(peak)))));
}

Tile Exponentials::weights(const Tile& logits, const Tile& peak) const {
  const auto weight = [&](Expr logit, Expr largest) {
    if (!scale_.empty()) {
      const Expr rate = rate_under(largest);
      return exp2(fma(logit, rate, fma(-finite_peak(largest), rate, std::log2(boost_))));
    }
    if (boost_ == 1) return SoftmaxState{largest}.weight(logit);
    return exp2(fma(logit - finite_peak(largest), std::numbers::log2e, std::log2(boost_)));
  };
  return map(f32, weight, logits, peak);
}

Tile Exponentials::decay(const Tile& earlier, const Tile& peak) const {
  const auto factor = [&](Expr before, Expr largest) {
    if (scale_.empty()) return SoftmaxState{largest}.weight(before);
    return exp2((before - finite_peak(largest)) * rate_under(largest));
  };
  return map(f32, factor, earlier, peak);
}

Tile Exponentials::true_peak(const Tile& peak) const {
  return scale_.empty() ? peak : peak * scale_;
}

}  // namespace heddle::ops
