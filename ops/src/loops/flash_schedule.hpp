#pragma once

#include "heddle/ops/schedules.hpp"
#include "heddle/tiles/kernel.hpp"

namespace heddle::ops {

inline constexpr int64_t kLargestStagedHead = 1024;

inline bool is_paged(const OpCall& call) { return call.has("page_table"); }
/// Whether it has a mask whose tiles are the same for all calls of these sizes.
inline bool may_skip(const OpCall& call) { return call.has("mask") && !is_paged(call); }
inline std::string flash_name(const OpCall& call) {
  return is_paged(call) ? "nn.paged_attention" : "nn.flash_attention";
}

/// A row is one query of one head. The heads of a kv head are neighbouring rows, so they share
/// its loads.
struct FlashSchedule {
  /// All but the first multiply `product_type`, and `split` is for f32.
  enum class Kind : uint8_t { flash, matrix, matrix_split, warpgroup };

  Kind kind;
  uint32_t rows;    ///< A warp's.
  uint32_t warps;   ///< Down a workgroup. A schedule's text calls them teams.
  uint32_t keys;    ///< Taken at a time.
  uint32_t values;  ///< Output columns a workgroup makes. More of them take more workgroups.
  uint32_t down, across;
  uint32_t stages = 0;        ///< Of keys and values in workgroup memory. 0: there are no tiles.
  bool hold = false;          ///< Queries stay in registers.
  uint32_t splits = 1;        ///< Workgroups that share the keys of one row.
  uint32_t warps_across = 1;  ///< They share each tile's keys, and then its values.
  /// A workgroup takes a tile of rows from each end of its sequence. Under a causal mask, all then
  /// have as much to do.
  bool folds = false;
  bool skips = false;    ///< The tiles that a mask hides.
  bool decoded = false;  ///< A kernel before this one decodes the keys and the values.
  bool swizzle = false, producer = false;

  static FlashSchedule from(const Schedule& schedule, const OpCall& call);
  Schedule to_schedule() const;
  std::string_view kind_name() const;
  TileSchedule for_tiles() const;
  bool uses_matrix_units() const { return kind != Kind::flash; }
  uint32_t tile_rows() const { return rows * warps; }
  /// Whether the values are the first columns of the keys' tiles, which are then loaded once.
  bool shares_tiles(const OpCall& call) const;
  /// A head's size, as a multiple of what each multiply-add takes.
  uint32_t padded(int64_t head) const {
    const uint32_t depth = uses_matrix_units() ? 16 : 8;
    return uint32_t(divide_up(head, depth)) * depth;
  }
};

}  // namespace heddle::ops
