// A warp's wgmma instructions in flight. Their results are there at once, but the registers and the
// shared memory that they use are theirs until the warp has waited.
#pragma once

#include <span>

#include "machine/kernel.hpp"
#include "machine/shared_memory.hpp"

namespace heddle::sim {

inline constexpr uint32_t kWarpgroupWarps = 4;

class ProductQueue {
 public:
  /// Checks an instruction that is no wgmma against those in flight.
  void note_access(const Instruction& instruction);

  void fence() { ++fences_; }
  /// `chunks` are the offsets in shared memory that have been lent to it.
  void start(std::span<const Slot> accumulators, std::span<const Slot> inputs,
             std::vector<uint32_t> chunks, Accessor who);
  void commit() { ++committed_; }
  /// Ends all but the latest `pending` groups.
  void wait(uint64_t pending, SharedMemory& shared);

  /// A digest of what the warp has run, on which the warps of a warpgroup must agree.
  uint64_t history() const { return history_; }
  void add_to_history(uint64_t word) { history_ = (history_ ^ history_ >> 29 ^ word) * 0x9e3779b1; }

 private:
  struct Register {
    uint32_t lent_until = 0;    ///< So many groups have ended.
    uint32_t lent_at = 0;       ///< A line.
    uint32_t accumulators = 0;  ///< How many that wgmma has, if this is one of them.
    uint32_t fences = 0;        ///< That had run when it was last written.
    uint32_t written_at = 0;
  };

  struct Product {
    uint32_t group = 0;
    std::vector<uint32_t> chunks;
    Accessor who;
  };

  Register& state_of(Slot slot);
  void lend(Slot slot, uint32_t accumulators, uint32_t line);

  std::vector<Register> registers_;
  std::vector<Product> products_;
  uint32_t fences_ = 0;
  uint32_t committed_ = 0;
  uint32_t ended_ = 0;
  uint64_t history_ = 0;
};

}  // namespace heddle::sim
