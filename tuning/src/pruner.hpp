#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "heddle/registry/op.hpp"
#include "heddle/runtime/device.hpp"

namespace heddle::detail::inline tuning {

/// Drops the schedules that are not worth a run, and compiles the others side by side.
class Pruner {
 public:
  /// The rule's choice shows how large a kernel may sensibly be, and how much it may spill.
  Pruner(Device device, const OpEntry& op, OpCall planned, const Schedule& rule);

  std::vector<Schedule> survivors(const std::vector<Schedule>& schedules);

 private:
  /// Nothing if the op refuses it, or if another schedule gave the same programs.
  std::optional<std::vector<Program>> build(const Schedule& schedule);
  bool compiles_well(const std::vector<Program>& programs) const;

  Device device_;
  const OpEntry& op_;
  OpCall planned_;
  size_t most_nodes_ = 0;
  uint64_t most_spilled_ = 0;
  std::set<std::string> hashes_;
};

}  // namespace heddle::detail::inline tuning
