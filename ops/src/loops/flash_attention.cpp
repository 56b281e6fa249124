// Attention as one pass over the keys with a running softmax, so no score reaches memory. When the
// keys are split among workgroups, a second kernel merges their states.
#include "heddle/ops/arithmetic.hpp"
#include "heddle/ops/operands.hpp"
#include "loops/flash_cache.hpp"
#include "loops/flash_mask.hpp"
#include "loops/flash_merge.hpp"
#include "loops/flash_redo.hpp"
#include "loops/flash_scores.hpp"

namespace heddle {
namespace {

using namespace ops;

/// One tile of rows, over its split of the keys.
Attended attend(TileKernel& k, const FlashOperands& in, const QueryTile& rows) {
  const FlashSchedule& schedule = in.schedule;
  const FlashScores scores(k, in, rows);
  const Exponentials exponentials(in);
  const Tile peak = k.fill(f32, {schedule.tile_rows(), 1}, -kInfinity);
  const Tile total = k.zeros(f32, {schedule.tile_rows(), 1});
  const Tile out = k.zeros(f32, {schedule.tile_rows(), schedule.values});
  k.pipeline(rows.first_key, rows.end_key, schedule.keys, [&](Expr key) {
    k.builder().if_(in.is_seen(rows, key), [&] {
      const std::optional<Tile> latents = in.latents(k, key);
      const Tile logits = scores.at(key, latents);
      const Tile next = max(peak, row_max(logits));
      const Tile weights = exponentials.weights(logits, next);
      const Tile decay = exponentials.decay(peak, next);
      total.set(total * decay + row_sum(weights));
      const Tile values =
          latents ? slice(*latents, {schedule.keys, schedule.values}, 0, 0) : in.values(k, key);
      out.set(dot(cast(in.type, weights), values, out * decay));
      peak.set(next);
    });
  });
  const Tile factors = map(
      f32, [&](Expr sum) { return in.narrow_v.restore(SoftmaxState{{}, sum}.inverse_sum()); },
      total);
  const Attended quick{exponentials.true_peak(peak), exponentials.true_total(total), out * factors};
  return in.may_overflow() ? redo_attention(k, in, rows, quick) : quick;
}

Program flash_program(const BuildContext& context, const FlashSchedule& schedule,
                      const ScoreHookMaker& hook) {
  Builder builder(flash_name(context.call), {schedule.for_tiles().threads()});
  const FlashOperands in(context, builder, schedule, hook);
  const FlashResults results(context, builder, schedule.splits);
  TileKernel::run(builder, in.tile_schedule(context.target), [&](TileKernel& k) {
    in.sequence->each_tile([&](Expr tile) {
      const QueryTile rows = in.query_tile(tile);
      results.store(k, in, rows, attend(k, in, rows));
    });
  });
  return builder.finish();
}

}  // namespace

std::vector<Program> flash_attention(const BuildContext& context, const ScoreHookMaker& hook) {
  const FlashSchedule schedule = FlashSchedule::from(context.schedule, context.call);
  std::vector<Program> programs;
  if (schedule.decoded) programs.push_back(decode_caches(context));
  if (schedule.skips) programs.push_back(survey_mask(context, schedule));
  programs.push_back(flash_program(context, schedule, hook));
  if (schedule.splits > 1) programs.push_back(merge_splits(context, schedule.splits));
  return programs;
}

}  // namespace heddle
