#pragma once

#include <algorithm>
#include <bit>
#include <string_view>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/registry/op.hpp"

namespace heddle::detail::inline ops {

/// A schedule's setting, which a user may have typed.
inline uint32_t setting(const Schedule& schedule, std::string_view name, uint32_t lowest,
                        uint32_t highest) {
  const uint32_t value = schedule[name];
  if (value < lowest || value > highest) reject("{} must be from {} to {}", name, lowest, highest);
  return value;
}

inline uint32_t power_of_two(const Schedule& schedule, std::string_view name, uint32_t highest) {
  const uint32_t value = setting(schedule, name, 1, highest);
  if (!std::has_single_bit(value)) reject("{} must be a power of two", name);
  return value;
}

/// Keeps a typed schedule from unrolling into more code than any compiler would finish.
inline void limit_unrolling(uint64_t multiply_adds) {
  constexpr uint64_t kLimit = 1 << 15;
  if (multiply_adds > kLimit)
    reject("a lane would unroll {} multiply-adds, and the limit is {}", multiply_adds, kLimit);
}

/// Keeps a lane's sums within CUDA's registers. ptxas fails if it has to spill a warpgroup's.
inline void limit_sums(uint64_t sums, uint32_t threads) {
  constexpr uint32_t kRegisterFile = 1 << 16;
  constexpr uint32_t kOtherRegisters = 32;
  const uint32_t most = std::min(kRegisterFile / std::min(threads, 1024U), 256U) - kOtherRegisters;
  if (sums > most)
    reject("a lane would hold {} sums, and {} invocations leave it room for {}", sums, threads,
           most);
}

/// The least power of two that is at least `size`, kept within a range.
inline uint32_t covering(int64_t size, uint32_t lowest, uint32_t highest) {
  return std::bit_ceil(uint32_t(std::clamp<int64_t>(size, lowest, highest)));
}

inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// How many invocations move in step.
inline uint32_t lanes_of(const Target& target) {
  return target.subgroup_size != 0 ? target.subgroup_size : target.cpu_class ? 8 : 32;
}

}  // namespace heddle::detail::inline ops
