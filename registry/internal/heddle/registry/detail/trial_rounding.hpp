#pragma once

#include <cstdint>
#include <random>

#include "heddle/registry/estimate.hpp"

namespace heddle::detail::inline registry {

/// While one lives, each operation on this thread's estimates commits its whole error instead of
/// carrying it. A reference then shows what errors really become in a long recurrence, where a
/// carried bound grows although they cancel.
class TrialRounding {
 public:
  /// Seed 0 rounds every result towards zero, and any other gives each a random direction.
  explicit TrialRounding(uint32_t seed);
  TrialRounding(const TrialRounding&) = delete;
  TrialRounding& operator=(const TrialRounding&) = delete;
  ~TrialRounding();

  /// The result of one operation.
  static Estimate apply(Estimate result);

 private:
  bool towards_zero_;
  std::mt19937 engine_;
  TrialRounding* outer_;
};

}  // namespace heddle::detail::inline registry
