#pragma once

#include "heddle/ops/tile_loader.hpp"
#include "heddle/registry/op.hpp"

namespace heddle::ops {

/// A row is one query of one head. The heads of a kv head are neighbouring rows, so they share
/// its loads.
struct FlashSchedule {
  uint32_t rows;    ///< A warp's.
  uint32_t warps;   ///< In a workgroup. A schedule's text calls them teams.
  uint32_t keys;    ///< Taken at a time.
  uint32_t values;  ///< Output columns a workgroup makes. More of them take more workgroups.
  uint32_t down, across;
  uint32_t stages;      ///< Of keys and values in workgroup memory. 0: there are no tiles.
  bool hold;            ///< Queries stay in registers.
  uint32_t splits;      ///< Workgroups that share the keys of one row.
  bool matrix = false;  ///< The kind: operands have q's type, and go to matrix units.
  bool swizzle = false;
  /// The kind `warpgroup`: `matrix`, with warps of four subgroups. It fixes their lanes and the
  /// swizzle.
  bool warpgroups = false;

  static FlashSchedule from(const Schedule& schedule, const OpCall& call);
  Schedule to_schedule() const;
  uint32_t threads() const { return warps * down * across; }
  /// How deep each multiply-add goes, along D or along the keys.
  uint32_t depth() const { return matrix ? 16 : 8; }

  struct Stagings {
    TileLoader::Staging q, k, v;
  };
  /// With neither tiles nor held queries, the head's size does not matter.
  Stagings stagings(int64_t head) const;
};

}  // namespace heddle::ops
