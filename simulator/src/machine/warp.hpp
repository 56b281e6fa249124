// The state that instructions work on.
#pragma once

#include "machine/kernel.hpp"
#include "machine/product_queue.hpp"
#include "machine/shared_memory.hpp"

namespace heddle::sim {

struct Workgroup {
  const Kernel& kernel;
  GlobalMemory& global;
  HeddleSimCounters& counters;
  std::vector<uint8_t> parameters;
  SharedMemory shared;
  SectorSet loaded;
  SectorSet stored;
  uint32_t threads = 0;
  uint64_t instruction_limit = 0;  ///< The count at which the workgroup is taken to be stuck.
};

/// Lanes of a warp that are at the same instruction.
struct Path {
  uint32_t place = 0;
  Mask lanes = 0;
  bool is_waiting = false;  ///< For other lanes to come here.
};

/// One cp.async that some lanes have not waited for.
struct PendingCopy {
  Mask lanes = 0;
  uint32_t bytes = 0;
  Lanes offsets{};
  Lanes groups{};
};

struct Warp {
  Workgroup& group;
  uint32_t index = 0;
  Mask present = 0;  ///< A workgroup's last warp may be short.
  Mask live = 0;     ///< Those that have not exited.
  Mask active = 0;   ///< Those that run the current instruction.
  const Instruction* current = nullptr;
  std::vector<Path> paths;
  std::vector<Lanes> slots;
  std::vector<uint8_t> local;
  std::vector<PendingCopy> copies;
  Lanes committed_groups{};
  ProductQueue products;

  Lanes& operand(const Instruction& instruction, size_t position) {
    return slots[instruction.slots[position]];
  }
  Accessor accessor(Mask lanes) const { return {index, lanes, current->line}; }
};

/// Runs a warp until `current` is a barrier that all its lanes have reached, or none is live.
void advance(Warp& warp);

}  // namespace heddle::sim
