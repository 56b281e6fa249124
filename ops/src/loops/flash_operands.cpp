#include "loops/flash_operands.hpp"

#include "loops/flash_cache.hpp"
#include "loops/flash_mask.hpp"

namespace heddle::ops {
namespace {

/// Whether a finite value of the element can be too large for a 16-bit type.
bool may_outgrow(const Element& element, Scalar type) {
  if (element.format() == nullptr) return element != type && element != f16;
  const std::optional<Encoding> encoding = element.format()->encoding();
  return !encoding || (encoding->scale != Encoding::Scale::none &&
                       (type == f16 || encoding->scale != Encoding::Scale::float16));
}

}  // namespace

FlashOperands::FlashOperands(const BuildContext& context, Builder& builder,
                             const FlashSchedule& chosen, const ScoreHookMaker& hook)
    : schedule(chosen),
      q(context.source(builder, "q")),
      k(context.source(builder, "k")),
      v(value_source(context, builder)),
      sequence(Sequence::of(context, builder,
                            {schedule.tile_rows(), schedule.keys,
                             ceil_div(v.extent(-1).value, schedule.values) * schedule.splits,
                             schedule.stages > 1, schedule.folds})),
      scoring(context, builder, sequence->queries, sequence->capacity, hook, sequence->first_query),
      type(schedule.uses_matrix_units() ? product_type(context.call) : f32),
      // Under `precision=fast` an f32 is rounded as it is, and may lose its least digits.
      narrow_q(q, context.call.input("q").element == f32 ? f32 : type, Narrowing::Boost::fixed),
      narrow_k(k, type, Narrowing::Boost::fixed),
      narrow_v(v, type, Narrowing::Boost::fixed),
      shares_tiles(schedule.shares_tiles(context.call)),
      rounds_scores(type != f32 &&
                    (q.type() != type ||
                     (narrow_k.rounds() && may_outgrow(context.call.input("k").element, type)))),
      keeps_specials(context.target.api == Api::cuda),
      split((builder.group_id(1) % schedule.splits).named("split")),
      first_value((builder.group_id(1) / schedule.splits * schedule.values).named("first_value")) {
  if (const int64_t size = v.extent(-1).constant; size >= 0 && size <= schedule.values)
    first_value = builder.constant(u32, 0);
  if (schedule.decoded) {
    decoded_k = decoded_cache(context, builder, "k", Access::read).source();
    decoded_v = decoded_cache(context, builder, "v", Access::read).source();
  }
  if (schedule.skips) seen_tiles = mask_tiles(context, builder, schedule, Access::read).source();
}

TileSchedule FlashOperands::tile_schedule(const Target& target) const {
  TileSchedule tiles = schedule.for_tiles();
  const int64_t head = q.extent(-1).constant;
  if (head <= 0 || head > kLargestStagedHead || q.is_plain() || schedule.hold) return tiles;
  // Queries that are computed, as by rope, get a tile if nothing else would keep them. Emulated
  // shuffles take a word for each invocation.
  if (tiles.bytes_of(type, {schedule.tile_rows(), schedule.padded(head)}) + 4 * tiles.threads() <=
          target.max_workgroup_bytes &&
      schedule.stages == 0)
    tiles.invariants = TileSchedule::Invariants::shared;
  return tiles;
}

QueryTile FlashOperands::query_tile(Expr index) const {
  const Expr first_row = (index * schedule.tile_rows()).named("first_row");
  QueryTile rows{
      index, first_row, first_row / sequence->group,
      min(first_row + (schedule.tile_rows() - 1), sequence->rows() - 1) / sequence->group};
  // Keys that none of the rows sees are left out, and the rest are shared among the splits.
  const Expr end = scoring.visible(rows.last_query, sequence->key_count).second;
  const Expr first = min(scoring.visible(rows.first_query, sequence->key_count).first, end) /
                     schedule.keys * schedule.keys;
  const Expr share = ceil_div(end - first, schedule.keys * schedule.splits) * schedule.keys;
  rows.first_key = schedule.splits == 1 ? first : first + split * share;
  rows.end_key = schedule.splits == 1 ? end : min(rows.first_key + share, end);
  return rows;
}

Expr FlashOperands::is_seen(const QueryTile& rows, Expr key) const {
  if (!seen_tiles) return q.builder().constant(boolean, true);
  return seen_tiles->at({min(sequence->batch, seen_tiles->extent(0).value - 1),
                         min(sequence->kv_head, seen_tiles->extent(1).value - 1), rows.index,
                         key / schedule.keys}) != 0;
}

ScoreSite FlashOperands::site(const QueryTile& rows, Expr row, Expr key) const {
  const Expr nearest = min(rows.first_row + row, sequence->rows() - 1);
  return {sequence->batch, sequence->head_of(nearest), nearest / sequence->group, key};
}

Tile FlashOperands::queries(TileKernel& kernel, const QueryTile& rows, Expr first,
                            uint32_t depth) const {
  return cast(type, kernel.load(sequence->rows_of(narrow_q.source()), {schedule.tile_rows(), depth},
                                rows.first_row, first, {.pads_rows = false}));
}

Tile FlashOperands::keys(TileKernel& kernel, Expr key, Expr first, uint32_t depth) const {
  if (decoded_k) return sequence->load_dense(kernel, *decoded_k, key, first, depth, {});
  return cast(type, sequence->load(kernel, narrow_k.source(), key, first, depth, {}));
}

// A key that is missing or out of view has a weight of 0, which would not hide a NaN.
Sequence::KeyTest FlashOperands::is_in_view() const {
  return [this](Expr key) { return scoring.is_in_view(key, sequence->key_count); };
}

Tile FlashOperands::values(TileKernel& kernel, Expr key) const {
  if (decoded_v)
    return sequence->load_dense(kernel, *decoded_v, key, first_value, schedule.values,
                                is_in_view());
  return cast(type, sequence->load(kernel, narrow_v.source(), key, first_value, schedule.values,
                                   is_in_view()));
}

std::optional<Tile> FlashOperands::latents(TileKernel& kernel, Expr key) const {
  if (!shares_tiles) return std::nullopt;
  return cast(type, sequence->load(kernel, narrow_k.source(), key, 0,
                                   schedule.padded(k.extent(-1).constant), is_in_view()));
}

bool FlashOperands::may_overflow() const {
  return rounds_scores || narrow_k.rounds() || v.type() != f16 || scoring.hides_keys() ||
         schedule.kind == FlashSchedule::Kind::matrix_split;
}

}  // namespace heddle::ops
