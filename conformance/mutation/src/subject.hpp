#pragma once

#include <string>
#include <vector>

#include "heddle/conformance/conformance.hpp"

namespace heddle::mutation {

/// One run that conformance makes: a case of an op, with one of its schedules, on a device.
struct Subject {
  const OpEntry* op;
  Case definition;
  Schedule schedule;
  Device device;

  /// The programs that it launches.
  std::vector<Program> kernels() const;
  /// The op's cases of the same types, attributes and layout that take this schedule, its own
  /// first. Other cases may build one of its kernels too, and could only catch more.
  std::vector<Case> kindred_cases() const;
  /// Whether conformance would try this schedule on another case.
  bool offers_schedule(const Case& other) const;

  /// Why the harness fails `entry` on a case with this schedule, or nothing if it passes.
  std::string conform(const OpEntry& entry, const Case& on) const;
  /// What `entry` writes, with the operands laid out as the harness does.
  std::vector<HostTensor> outputs(const OpEntry& entry, const Case& on) const;
};

/// Every run of the op's cases on the device.
std::vector<Subject> subjects_of(const OpEntry& op, const Device& device);

/// The op, building `mutant` wherever it would have built `kernel`.
OpEntry with_mutant(const OpEntry& op, const Program& kernel, const Program& mutant);

}  // namespace heddle::mutation
