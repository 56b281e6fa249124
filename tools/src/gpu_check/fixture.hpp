#pragma once

#include "../output.hpp"
#include "timing.hpp"
#include "workload.hpp"

namespace heddle::tools {

/// A row's call on a target, whose weights are repacked, as an engine does when it loads them.
struct RowCall {
  RowCall(const Registry& registry, const Row& row, const Target& target);

  const OpEntry& op;
  OpCall call;
};

/// A row's tensors on a device, on which schedules are checked and timed.
class Fixture {
 public:
  Fixture(const Device& device, const Row& row, RowCall planned, uint64_t rotated_bytes);

  /// The times, and what a cost model would want to know of the call and its kernels. Fails as
  /// `check` if the result is wrong.
  Json measure(const Schedule& schedule, const Effort& effort) const;

 private:
  Device device_;
  RowCall planned_;
  Workload workload_;
  std::vector<Named<Tensor>> turns_;
};

Json to_json(const Times& times);

}  // namespace heddle::tools
