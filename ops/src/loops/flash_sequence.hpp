#pragma once

#include <memory>

#include "heddle/registry/op.hpp"

namespace heddle::ops {

inline bool is_paged(const OpCall& call) { return call.has("page_table"); }

/// The sequence that a workgroup of flash attention serves, and where its queries and keys lie.
/// This is all that differs between dense and paged operands.
class Sequence {
 public:
  /// A workgroup takes `rows` rows, each one query of one head, and `keys` keys at a time.
  struct Tiling {
    uint32_t rows, keys;
    Expr columns;  ///< How many workgroups share those rows: the grid's second axis.
    bool copies;   ///< Tiles are copied, so a slot can be made zeros at no cost.
  };

  /// Also sets the grid.
  static std::unique_ptr<Sequence> of(const BuildContext& context, Builder& builder,
                                      const Tiling& tiling);
  virtual ~Sequence() = default;

  /// The coordinates of a row of `q` and `y`, but the last. Past the last query they lie outside.
  virtual Coords place(Expr head, Expr query) const = 0;
  /// The same in `k` and `v`, of the key `offset` into the tile that starts at `first`. Past the
  /// last key they are the last key's, or fail `is_fresh`: a stale slot may hold NaN.
  virtual Coords slot(Expr first, Expr offset) const = 0;
  Expr is_fresh(Expr first, Expr offset) const {
    return clamps_ ? true : offset + first < key_count;
  }
  /// False for a tile whose keys are all nowhere, which is skipped.
  virtual Expr has_tile(Expr /*first*/) const { return true; }
  /// Within any other, false for a key that is nowhere. Its `slot` may then hold anything.
  virtual Expr has_key(Expr /*first*/, Expr /*offset*/) const { return true; }
  /// True only if `has_key` is for the whole tile.
  virtual Expr has_all_keys(Expr /*first*/) const { return true; }

  Expr batch, kv_head;
  Expr group;  ///< Heads that share the kv head.
  Expr queries;
  Expr key_count;  ///< `kv_len`, clamped to `capacity`.
  Expr capacity;
  Expr first_row;  ///< The workgroup's first.
  Expr has_rows;   ///< The grid may hold more workgroups than there is work for.

 protected:
  /// Without the clamp, the slots of a tile lie a constant apart and share their arithmetic.
  Expr key_at(Expr first, Expr offset) const {
    return clamps_ ? min(offset + first, key_count - 1) : offset + first;
  }

  bool clamps_ = true;
};

}  // namespace heddle::ops
