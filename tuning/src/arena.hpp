// One call's operands on a device, on which schedules are checked and timed.
#pragma once

#include <memory>

#include "heddle/conformance/detail/expectation.hpp"

namespace heddle::detail::inline tuning {

struct TuningProblem {
  std::shared_ptr<const OpEntry> op;
  OpCall call;
  Named<int64_t> sizes;
  Named<HostTensor> inputs = {};
  std::vector<Expectation> outputs = {};
};

class Arena {
 public:
  struct Entrant {
    Schedule schedule;
    Commands commands;
    Recording timed;
  };

  Arena(Device device, TuningProblem problem);

  Entrant enter(const Schedule& schedule) const;
  /// What is wrong with its results, or nothing.
  std::string check(const Entrant& entrant) const;
  /// The median of the runs that fit in a few milliseconds, by the device's clock if it has one.
  double time_ms(const Entrant& entrant) const;
  /// The median of the challenger's time over the holder's. They take turns, so that a change in
  /// the machine's speed falls on both.
  double ratio(const Entrant& challenger, const Entrant& holder, size_t turns) const;

 private:
  Device device_;
  TuningProblem problem_;
  Named<Tensor> operands_, outputs_;
};

}  // namespace heddle::detail::inline tuning
