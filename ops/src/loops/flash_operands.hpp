// What a workgroup of flash attention reads, as tiles.
#pragma once

#include "heddle/ops/attention.hpp"
#include "loops/flash_schedule.hpp"
#include "loops/flash_sequence.hpp"
#include "loops/narrowing.hpp"

namespace heddle::ops {

/// A tile of a sequence's rows, and the keys that this workgroup takes for them.
struct QueryTile {
  Expr index, first_row;
  Expr first_query, last_query;
  Expr first_key, end_key;
};

struct FlashOperands {
  FlashOperands(const BuildContext& context, Builder& builder, const FlashSchedule& chosen,
                const ScoreHookMaker& hook);

  TileSchedule tile_schedule(const Target& target) const;
  QueryTile query_tile(Expr index) const;
  /// False for a tile of keys that the mask hides from all these rows.
  Expr is_seen(const QueryTile& rows, Expr key) const;
  /// For a row of the tile. One past the sequence's last is taken for that.
  ScoreSite site(const QueryTile& rows, Expr row, Expr key) const;

  // `depth` of each head's values, from `first` on.
  Tile queries(TileKernel& kernel, const QueryTile& rows, Expr first, uint32_t depth) const;
  Tile keys(TileKernel& kernel, Expr key, Expr first, uint32_t depth) const;
  Tile values(TileKernel& kernel, Expr key) const;
  /// The whole keys, if their first columns serve as the values.
  std::optional<Tile> latents(TileKernel& kernel, Expr key) const;

  Sequence::KeyTest is_in_view() const;
  /// Whether a result may not be finite where the plain formula's is.
  bool may_overflow() const;

  FlashSchedule schedule;
  Source q, k, v;
  std::unique_ptr<Sequence> sequence;
  Scoring scoring;
  Scalar type;  ///< Of the products' operands.
  Narrowing narrow_q, narrow_k, narrow_v;
  bool shares_tiles;
  bool rounds_scores;   ///< In a way that can overflow.
  bool keeps_specials;  ///< No compiler takes infinity times 0 for 0.
  Expr split, first_value;
  std::optional<Source> seen_tiles, decoded_k, decoded_v;
};

}  // namespace heddle::ops
