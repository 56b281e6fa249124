#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "heddle/ir/program.hpp"

namespace heddle::detail::inline ir {

/// What is certain of a value's bits, read as an unsigned number.
struct Facts {
  uint32_t low = 0;
  uint32_t high = ~uint32_t{0};
  uint32_t known_bits = 0;  ///< How many of the lowest bits are known,
  uint32_t remainder = 0;   ///< and what they are.

  static Facts exactly(uint32_t bits) { return {bits, bits, 32, bits}; }
  bool is_constant() const { return low == high; }
  bool is_non_negative() const { return high <= 0x7fffffff; }
  /// How many of the lowest bits are certainly zero.
  uint32_t trailing_zeros() const;
};

/// The facts of node `id`, given those of the nodes before it.
Facts derive_facts(const Program& program, Id id, std::span<const Facts> earlier);
std::vector<Facts> analyse(const Program& program);
/// The most that a u32 can be. Nothing if it depends on a parameter that can reach `unbounded`.
std::optional<uint32_t> upper_bound(const Program& program, Id id, uint32_t unbounded);

}  // namespace heddle::detail::inline ir
