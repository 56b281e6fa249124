#pragma once

#include <mutex>
#include <string>

#include "heddle/conformance/detail/expectation.hpp"

namespace heddle::detail::inline conformance {

OpCall call_of(const OpEntry& op, const Case& definition, const Formats& formats = {});
Named<HostTensor> inputs_of(const OpCall& call, const Case& definition, uint64_t seed);

/// An op bound to guarded tensors, which are yet to be filled.
struct GuardedCall {
  GuardedCall(const CompiledOp& compiled, const Device& device, const OpEntry& op,
              const Named<HostTensor>& inputs, bool strided);

  Named<Tensor> tensors;  ///< Its inputs and its outputs.
  BoundOp bound;
};

/// One case of one op. Its data and right answers are made once, for all devices and schedules.
class Trial {
 public:
  Trial(const OpEntry& op, Case definition, const Formats& formats, uint64_t seed)
      : op_(op), case_(std::move(definition)), seed_(seed), call_(call_of(op, case_, formats)) {}

  const OpEntry& op() const { return op_; }
  const Case& definition() const { return case_; }
  std::vector<Schedule> schedules(const Target& target) const;
  GraphCheck run(const Device& device, const std::optional<Schedule>& schedule);

 private:
  void prepare();

  const OpEntry& op_;
  Case case_;
  uint64_t seed_;
  OpCall call_;

  std::mutex mutex_;
  Named<HostTensor> inputs_;
  std::vector<Expectation> expected_;  ///< The golden vectors, and then the reference's outputs.
  std::string inconclusive_;
};

}  // namespace heddle::detail::inline conformance
