// A driver resets a GPU that one submit keeps busy for too long: amdgpu and Windows after 2 s.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace heddle::detail::inline runtime {

/// Deals dispatches out to submits, so that each has a bounded amount of estimated work.
class SubmitCutter {
 public:
  /// A block of a dispatch's workgroups.
  struct Slice {
    std::array<uint32_t, 3> first, groups;
    bool starts_submit = false;
  };

  explicit SubmitCutter(bool is_discrete);

  /// The slices of the next dispatch, each of whose workgroups runs `work` instructions.
  std::vector<Slice> cut(const std::array<uint32_t, 3>& groups, double work);

 private:
  double most_work_;
  /// Fewer workgroups would leave the GPU partly idle, and take no less time.
  double least_groups_;
  double spent_ = 0;
};

}  // namespace heddle::detail::inline runtime
