// How a workgroup carries out a tile program. A kernel's text is the same for all of these.
#pragma once

#include "heddle/ir/target.hpp"
#include "heddle/tiles/tile.hpp"

namespace heddle {

struct TileSchedule {
  /// Where an operand of `dot` stays if it is loaded outside a pipeline.
  enum class Invariants : uint8_t { shared, registers, reloaded };
  static constexpr uint32_t kAsManyAsFit = ~0U;

  /// The lanes of a warp: a subgroup, or for `wgmma` four. With a `depth` they use matrix units,
  /// which take f32 as tf32 if that is 1, and otherwise exactly, as three bf16 terms.
  Spread lanes;
  /// Warps share out the rows and the columns of each tile. Layers of them share the depth of each
  /// `dot`, whose results `TileKernel::add_layers` must then add up.
  uint32_t warps_down = 1, warps_across = 1, layers = 1;
  /// How many iterations' operands workgroup memory holds. With 0, each lane loads its own.
  uint32_t stages = 1;
  uint32_t shared_bytes = 0;  ///< What they must fit in, for `kAsManyAsFit`.
  Invariants invariants = Invariants::shared;
  bool swizzle = false;   ///< Rows in workgroup memory are swizzled, not padded.
  bool prefetch = false;  ///< What is loaded through registers is loaded an iteration early.
  /// One more warpgroup fills the stages, by the copy engine where it can.
  bool producer = false;
  /// The lanes that multiply a loaded `a` decode it, if it is repacked or their `depth` is wide.
  bool direct = false;
  /// Of a repacked `a`, the codes are multiplied as they are, and each group's sums scaled.
  bool late_scales = false;
  /// The last bf16 term of an f32 under 2⁻¹⁰² loses digits. This makes it NaN, for a kernel that
  /// redoes what is not finite.
  bool shows_lost_digits = false;

  /// A good one for products of `type` that add to one tile of f32. Its rows are a multiple of 16.
  static TileSchedule suiting(const Target& target, Scalar type, TileShape accumulator);

  bool uses_matrix_units() const { return lanes.depth != 0; }
  bool uses_warpgroups() const {
    return uses_matrix_units() && lanes.down == kWarpgroupSpread.down &&
           lanes.across == kWarpgroupSpread.across;
  }
  /// Those that compute, and with a producer all of them.
  uint32_t consumers() const { return lanes.team_size() * warps_down * warps_across * layers; }
  uint32_t threads() const { return consumers() + (producer ? kWarpgroupSpread.team_size() : 0); }
  /// The workgroup memory that one stage of an operand takes.
  uint32_t bytes_of(Scalar type, TileShape shape) const;
};

}  // namespace heddle
