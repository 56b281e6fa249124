// Scalar arithmetic, written once for the constant folder, the host and the interpreter.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "heddle/ir/program.hpp"

namespace heddle::detail::inline ir {

using OperandArrays = std::array<const uint32_t*, 3>;

/// Applies an arithmetic op to `count` sets of operands, held as `to_bits` holds them.
/// `operand` is the type of the first.
void evaluate(Opcode op, Scalar result, Scalar operand, uint32_t* out, OperandArrays in,
              size_t count);
uint32_t evaluate(Opcode op, Scalar result, Scalar operand, uint32_t a, uint32_t b = 0,
                  uint32_t c = 0);

/// Extends the low bytes of `bits` as a value of `type` is held.
uint32_t extend(Scalar type, uint32_t bits);

/// Computes a canonical program's grid and buffer counts on the host.
class LaunchValues {
 public:
  LaunchValues(const Program& program, std::span<const uint32_t> params);
  uint64_t operator[](Id id) const { return values_[id]; }
  /// Fails as `unsupported` if the grid comes of a product that has wrapped, or is too large.
  std::array<uint32_t, 3> grid(const Program& program) const;

 private:
  std::vector<uint64_t> values_;
};

/// The u32 products that a canonical program's grid depends on. None of them may wrap.
std::vector<Id> products_in_grid(const Program& program);

/// In a canonical program, the nodes before this one are the floating nodes and launch values.
Id end_of_launch_values(const Program& program);

}  // namespace heddle::detail::inline ir
