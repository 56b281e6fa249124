#pragma once

#include "heddle/registry/op.hpp"

namespace heddle::detail {

/// A row is one query of one head. The heads of a kv head are neighbouring rows, so they share
/// its loads.
struct FlashSchedule {
  uint32_t rows;    ///< A team's.
  uint32_t teams;   ///< In a workgroup.
  uint32_t keys;    ///< Taken at a time.
  uint32_t values;  ///< Output columns a workgroup makes. More of them take more workgroups.
  uint32_t down, across;
  bool staged;      ///< Operands go through workgroup memory.
  bool hold;        ///< Queries stay in registers.
  uint32_t splits;  ///< Workgroups that share the keys of one row.

  /// How deep each multiply-add goes, along D or along the keys.
  static constexpr uint32_t kDepth = 8;

  static FlashSchedule from(const Schedule& schedule, const OpCall& call);
  Schedule to_schedule() const;
  uint32_t threads() const { return teams * down * across; }
};

std::vector<Schedule> flash_schedules(const OpCall& call, const Target& target);

}  // namespace heddle::detail
