#pragma once

#include <algorithm>
#include <cmath>

#include "heddle/tiles/cost.hpp"
#include "loops/limits.hpp"

namespace heddle::ops {

/// Keeps the schedule of least estimated time of each kind.
class Ranking {
 public:
  /// `make` is called only for one that is the best so far. A tie goes to the earlier.
  void offer(std::string_view kind, double seconds, const auto& make) {
    if (!std::isfinite(seconds)) return;
    const auto found = std::ranges::find_if(
        best_, [&](const Entry& entry) { return entry.schedule.kind == kind; });
    if (found == best_.end()) {
      best_.push_back({seconds, make()});
    } else if (seconds < found->seconds) {
      *found = {seconds, make()};
    }
  }

  /// Puts a kind last: it is right, but ordinary data would often take its slow path.
  void distrust(std::string_view kind) { distrusted_.emplace_back(kind); }

  std::vector<Schedule> best_of_each_kind() {
    std::ranges::stable_sort(best_, {}, [&](const Entry& entry) {
      return std::pair(std::ranges::count(distrusted_, entry.schedule.kind), entry.seconds);
    });
    std::vector<Schedule> all;
    for (const Entry& entry : best_) all.push_back(entry.schedule);
    return all;
  }

 private:
  struct Entry {
    double seconds;
    Schedule schedule;
  };

  std::vector<Entry> best_;
  std::vector<std::string> distrusted_;
};

/// False if the kernel would spill. A producer gives most of its registers to the consumers, so
/// there the count becomes the workgroup's mean.
inline bool fit_registers(KernelCounts& counts, bool has_producer) {
  // An invocation can have 255, and ptxas takes up to a tenth more than is counted.
  constexpr uint32_t kMost = 232, kMostOfAConsumer = 224;
  if (!has_producer || counts.invocations <= 256) return counts.registers <= kMost;
  const bool fits = counts.registers <= kMostOfAConsumer;
  counts.registers = kRegisterFile / counts.invocations / 8 * 8;
  return fits;
}

/// For a kernel that is used whatever its registers: the compiler keeps to what a launch can have.
inline KernelCounts as_compiled(KernelCounts counts) {
  counts.registers =
      std::min(counts.registers, kRegisterFile / std::max(counts.invocations, 256U) - 8);
  return counts;
}

}  // namespace heddle::ops
