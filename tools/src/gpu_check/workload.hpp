#pragma once

#include "../output.hpp"
#include "heddle/conformance/detail/expectation.hpp"
#include "rows.hpp"
#include "timing.hpp"

namespace heddle::tools {

/// A row's call on a target, whose weights are repacked, as an engine does when it loads them.
OpCall repacked_call(const OpEntry& op, const Row& row, const Target& target);

/// A row's tensors on a device, on which schedules and rivals are checked and timed.
class Workload {
 public:
  /// Weights are copied until together they have `rotated_bytes`.
  Workload(Device device, const OpEntry& op, Row row, uint64_t rotated_bytes);

  const Row& row() const { return row_; }
  /// The inputs of each call in a batch. They differ only in where the weights lie.
  const std::vector<Named<Tensor>>& turns() const { return turns_; }
  const Tensor& output() const { return output_; }

  /// Fails as `check` unless `compute` writes every value, and a sample matches the host reference.
  void check(const std::function<void()>& compute) const;
  /// Checks a schedule, and gives its times with what a cost model would want to know of the call
  /// and its kernels.
  Json measure(const Schedule& schedule, const Effort& effort) const;

 private:
  Device device_;
  const OpEntry& op_;
  Row row_;
  OpCall call_;
  Tensor output_;
  uint64_t bytes_;  ///< Of one call's inputs and output.
  std::vector<Named<Tensor>> turns_;
  std::vector<detail::Expectation> expected_;
};

Json describe_times(const detail::Measurements& ms);

}  // namespace heddle::tools
