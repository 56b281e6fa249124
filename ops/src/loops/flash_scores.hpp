// From a tile of keys to its logits, and from those to weights.
#pragma once

#include "loops/flash_operands.hpp"

namespace heddle::ops {

class FlashScores {
 public:
  FlashScores(TileKernel& kernel, const FlashOperands& in, const QueryTile& rows);

  /// −inf for a key that is hidden. A plain scale may be left to `Exponentials`.
  Tile at(Expr key, const std::optional<Tile>& loaded) const;

 private:
  Tile products(Expr key, const std::optional<Tile>& loaded) const;

  TileKernel& kernel_;
  const FlashOperands& in_;
  const QueryTile& rows_;
  std::optional<Tile> queries_;  ///< Unless the head's size is named.
};

/// On matrix units, logits and their peak are kept unscaled, and the scale joins exp2's
/// multiply-add. So does a boost that keeps f16 weights from being subnormal.
class Exponentials {
 public:
  explicit Exponentials(const FlashOperands& in);

  Tile weights(const Tile& logits, const Tile& peak) const;
  /// Of what was summed under an earlier peak.
  Tile decay(const Tile& earlier, const Tile& peak) const;
  // As `SoftmaxState` has them.
  Tile true_peak(const Tile& peak) const;
  Tile true_total(const Tile& total) const { return total * (1 / boost_); }

 private:
  Expr rate_under(Expr peak) const;

  Expr scale_;
  double boost_;
};

}  // namespace heddle::ops
