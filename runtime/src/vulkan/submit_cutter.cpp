#include "vulkan/submit_cutter.hpp"

#include <algorithm>

namespace heddle::detail::inline runtime {
namespace {

// At a third of their peak rates, each is under a second of the slowest GPUs of its kind: a card
// of 2 TFLOP/s, and an integrated GPU of 0.3.
constexpr double kMostWorkOnCard = 0x1p38;
constexpr double kMostWorkElsewhere = 0x1p35;

uint64_t divide_up(uint64_t count, uint64_t size) { return (count + size - 1) / size; }

/// The shape of equal blocks of at most `most` workgroups, in the order that the grid runs.
std::array<uint32_t, 3> block_shape(const std::array<uint32_t, 3>& groups, uint64_t most) {
  std::array<uint32_t, 3> shape = {};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = uint32_t(divide_up(groups[axis], divide_up(groups[axis], most)));
    most = std::max<uint64_t>(most / groups[axis], 1);
  }
  return shape;
}

}  // namespace

SubmitCutter::SubmitCutter(bool is_discrete)
    : most_work_(is_discrete ? kMostWorkOnCard : kMostWorkElsewhere),
      least_groups_(is_discrete ? 128 : 16) {}

std::vector<SubmitCutter::Slice> SubmitCutter::cut(const std::array<uint32_t, 3>& groups,
                                                   double work) {
  const double fitting = std::max(most_work_ / std::max(work, 1.0), least_groups_);
  const std::array<uint32_t, 3> shape = block_shape(groups, uint64_t(fitting));
  std::vector<Slice> slices;
  for (std::array<uint64_t, 3> first = {}; first[2] < groups[2];) {
    Slice& slice = slices.emplace_back();
    double added = work;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      slice.first[axis] = uint32_t(first[axis]);
      slice.groups[axis] = std::min(shape[axis], groups[axis] - slice.first[axis]);
      added *= slice.groups[axis];
    }
    slice.starts_submit = spent_ > 0 && spent_ + added > most_work_;
    spent_ = slice.starts_submit ? added : spent_ + added;
    for (size_t axis = 0; (first[axis] += shape[axis]) >= groups[axis] && axis < 2; ++axis)
      first[axis] = 0;
  }
  return slices;
}

}  // namespace heddle::detail::inline runtime
