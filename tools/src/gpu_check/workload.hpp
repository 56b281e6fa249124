#pragma once

#include "heddle/conformance/detail/expectation.hpp"
#include "rows.hpp"

namespace heddle::tools {

/// A row's tensors on a device, and the check of what was computed from them.
class Workload {
 public:
  /// Weights are copied until together they have `rotated_bytes`.
  Workload(Device device, Row row, uint64_t rotated_bytes);

  const Row& row() const { return row_; }
  const OpEntry& op() const { return op_; }
  /// The inputs of each call in a round. They differ only in where the weights lie.
  const std::vector<Named<Tensor>>& turns() const { return turns_; }
  const Tensor& output() const { return output_; }
  /// Of one call's inputs and output.
  uint64_t bytes() const;

  /// Poisons the output and calls `compute`. Fails as `check` unless that wrote every value, and
  /// a sample matches the host reference.
  void check(const std::function<void()>& compute) const;

 private:
  Device device_;
  Row row_;
  OpEntry op_;
  Named<HostTensor> inputs_;
  std::vector<Named<Tensor>> turns_;
  Tensor output_;
  detail::Expectation expected_;
};

}  // namespace heddle::tools
