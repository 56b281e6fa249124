#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "heddle/ir/program.hpp"

namespace heddle::detail::inline runtime {

/// Roughly how many instructions a workgroup runs, over all of its invocations. It errs high: both
/// sides of a branch count, and a length that is read from memory is the most that it is clamped
/// to.
class WorkEstimate {
 public:
  /// Of a legal program, which each call is given again.
  explicit WorkEstimate(const Program& program);

  /// For a launch with these parameters and this grid, whose largest buffer has `largest_bytes`.
  double of_workgroup(const Program& program, std::span<const uint32_t> params,
                      const std::array<uint32_t, 3>& grid, uint64_t largest_bytes) const;

 private:
  struct Loop {
    Id node = kNoId;
    size_t outer = 0;
    double instructions = 0;  ///< Of one iteration, without those of the loops inside it.
  };

  double at_group(const Program& program, std::span<const uint32_t> params,
                  const std::array<uint32_t, 3>& group, uint64_t largest_bytes) const;

  std::vector<Loop> loops_;  ///< The whole body, and then the loops in order.
  /// The loops and the nodes that their bounds depend on, so that a launch need look at no others.
  std::vector<Id> deciding_;
};

}  // namespace heddle::detail::inline runtime
