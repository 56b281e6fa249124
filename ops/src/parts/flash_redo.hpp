// Flash attention's loop can give infinity or NaN where the plain formula would not: a key or value
// may pass f16's range, values are summed before they are divided, and a masked value is multiplied
// by 0. Such results are made again in f32, a key at a time.
#pragma once

#include <functional>

#include "heddle/ir/fragment.hpp"
#include "parts/flash_sequence.hpp"
#include "parts/scoring.hpp"

namespace heddle::detail::inline ops {

/// What a team's rows have made of their keys: a `SoftmaxState` for each, as fragments, and the
/// weighted mean of the values.
struct Attended {
  Expr largest, total, mean;
};

/// A team's part of attention.
struct TeamWork {
  const Sequence& sequence;
  const Scoring& scoring;
  Source q, k, v;
  std::function<ScoreSite(const Site& at, Expr key)> site;
  Expr first_key, end_key, first_value;
  uint32_t tile;  ///< How many keys the sequence takes at a time.
  uint32_t run;   ///< Of a lane's values.
};

/// Replaces what is not finite.
Attended redo_attention(const TeamWork& work, const Attended& quick);

}  // namespace heddle::detail::inline ops
