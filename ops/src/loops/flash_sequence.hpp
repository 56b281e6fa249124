#pragma once

#include <memory>

#include "heddle/registry/op.hpp"
#include "heddle/tiles/kernel.hpp"

namespace heddle::ops {

inline Coords followed_by(Coords coords, std::initializer_list<Expr> more) {
  coords.insert(coords.end(), more);
  return coords;
}

/// The sequence that a workgroup of flash attention serves, and where its queries and keys lie.
/// This is all that differs between dense and paged operands.
class Sequence {
 public:
  /// A tile has `rows` rows, each one query of one head, and `keys` keys.
  struct Tiling {
    uint32_t rows, keys;
    Expr columns;  ///< How many workgroups share those rows: the grid's second axis.
    bool copies;   ///< Tiles are copied, so a slot can be made zeros at no cost.
    bool folds;
  };
  using KeyTest = std::function<Expr(Expr key)>;

  /// Also sets the grid.
  static std::unique_ptr<Sequence> of(const BuildContext& context, Builder& builder,
                                      const Tiling& tiling);
  virtual ~Sequence() = default;

  /// The workgroup's tiles of rows, which may be none. Later ones see more keys, so they go first.
  void each_tile(const Builder::IndexBody& body) const;
  Expr rows() const { return queries * group; }
  Expr head_of(Expr row) const { return kv_head * group + row % group; }
  /// `q` or `y` as a matrix of the sequence's rows. A `split` is the axis before the last.
  template <class Tensor>
  Tensor rows_of(const Tensor& tensor, Expr split = {}) const {
    const auto map = [this, split](const Coords& at) {
      const Coords row = place(head_of(at[0]), at[0] / group);
      return split.empty() ? followed_by(row, {at[1]}) : followed_by(row, {split, at[1]});
    };
    return tensor.view({{rows()}, tensor.extent(-1)}, map, true);
  }

  /// The coordinates of a row of `q` and `y`, but the last.
  virtual Coords place(Expr head, Expr query) const = 0;
  /// The same in `k` and `v`, of the key `offset` into the tile that starts at `first`.
  virtual Coords slot(Expr first, Expr offset) const = 0;
  /// That tile, from column `col` on. Keys that are missing or fail `keeps` are zeros. Without it
  /// they may be other keys. The keys that pass it follow one another.
  virtual Tile load(TileKernel& kernel, const Source& cache, Expr first, Expr col, uint32_t cols,
                    const KeyTest& keeps) const {
    return load_dense(kernel, cache, first, col, cols, keeps);
  }
  /// The same, of a cache that is [B,G,T,size].
  Tile load_dense(TileKernel& kernel, const Source& cache, Expr first, Expr col, uint32_t cols,
                  const KeyTest& keeps) const;
  /// False for a key that is nowhere. Its `slot` may then hold anything.
  virtual Expr has_key(Expr first, Expr /*offset*/) const {
    return first.builder().constant(boolean, true);
  }
  /// True only if `has_key` is for the whole tile.
  virtual Expr has_all_keys(Expr first) const { return has_key(first, 0); }

  Expr batch, kv_head;
  Expr group;  ///< Heads that share the kv head.
  Expr queries;
  Expr first_query;  ///< Its place in a paged call's `q`.
  Expr key_count;    ///< `kv_len`, clamped to `capacity`.
  Expr capacity;

 protected:
  explicit Sequence(const Tiling& tiling) : tiling_(tiling) {}
  LoadOptions keeping(Expr first, const KeyTest& keeps) const;

  Tiling tiling_;
  Expr workgroup_;  ///< Among the sequence's, of which there may be more than it has work for.
};

}  // namespace heddle::ops
