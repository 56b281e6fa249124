#pragma once

#include <mutex>
#include <string>

#include "heddle/conformance/conformance.hpp"

namespace heddle::detail::inline conformance {

/// One case of one op. Its data and right answers are made once, for all devices and schedules.
class Trial {
 public:
  Trial(const OpEntry& op, Case definition, const Formats& formats, uint64_t seed);

  const OpEntry& op() const { return op_; }
  const Case& definition() const { return case_; }
  std::vector<Schedule> schedules(const Target& target) const;
  /// What went wrong, or nothing.
  std::string run(const Device& device, const std::optional<Schedule>& schedule);
  /// After a run: why the case could not have failed, or nothing.
  const std::string& doubt() const { return doubt_; }

 private:
  void prepare();
  std::string judge(size_t output, const HostTensor& actual) const;

  const OpEntry& op_;
  Case case_;
  uint64_t seed_;
  OpCall call_;
  std::mutex mutex_;
  Named<HostTensor> inputs_;
  std::vector<TensorType> output_types_;
  std::vector<Expected> expected_;
  std::vector<Expected> golden_;
  std::string doubt_;
};

}  // namespace heddle::detail::inline conformance
