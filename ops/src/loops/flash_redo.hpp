// Flash attention's loop can give infinity or NaN where the plain formula would not: a key or value
// may pass f16's range, values are summed before they are divided, and a masked value is multiplied
// by 0. Such results are made again in f32, a key at a time.
#pragma once

#include <functional>

#include "heddle/ir/fragment.hpp"
#include "heddle/ops/attention.hpp"
#include "loops/flash_sequence.hpp"

namespace heddle::ops {

/// What a warp's rows have made of their keys: a `SoftmaxState` for each, as fragments, and the
/// weighted mean of the values.
struct Attended {
  Expr largest, total, mean;
};

/// A warp's part of attention.
struct WarpWork {
  const Sequence& sequence;
  const Scoring& scoring;
  Source q, k, v;
  std::function<ScoreSite(const Site& at, Expr key)> site;
  Expr first_key, end_key, first_value;
  uint32_t tile;   ///< How many keys the sequence takes at a time.
  uint32_t width;  ///< Of a lane's vectors of values.
};

/// Replaces what is not finite.
Attended redo_attention(const WarpWork& work, const Attended& quick);

}  // namespace heddle::ops
