#include <algorithm>
#include <bit>
#include <cmath>

#include "heddle/ir/detail/draft.hpp"
#include "heddle/ir/matrix_units.hpp"

namespace heddle {
namespace {

using detail::Node;
using detail::Opcode;

constexpr int kLowestOfF16 = -24;
constexpr int kLowestOfF32 = -149;
/// Decoding is a short expression, and a fused one may share its terms without limit.
constexpr int kDeepest = 12;

/// The bits of a value that may be ones.
uint32_t possible_ones(const Program& program, Id id, int depth) {
  const Node& node = program.nodes[id];
  const auto of = [&](size_t operand) {
    return possible_ones(program, program.operands_of(id)[operand], depth + 1);
  };
  const auto is_unsigned = [&](Id value) {
    return program.nodes[value].type == u32 || program.nodes[value].type == u16;
  };
  if (node.op == Opcode::constant) return node.immediates[0];
  if (depth > kDeepest || node.operand_count == 0 || !is_unsigned(program.operands_of(id)[0]))
    return ~0U;
  switch (node.op) {
    case Opcode::bitcast: return of(0);
    case Opcode::cast: return is_unsigned(id) ? of(0) : ~0U;
    case Opcode::bit_and: return of(0) & of(1);
    case Opcode::bit_or: return of(0) | of(1);
    case Opcode::shr:
      return program.nodes[program.operands_of(id)[1]].op == Opcode::constant ? of(0) >> of(1) % 32
                                                                              : ~0U;
    default: return ~0U;
  }
}

int lowest_bit(const Program& program, Id id, int depth) {
  const Node& node = program.nodes[id];
  const auto of = [&](size_t operand) {
    return lowest_bit(program, program.operands_of(id)[operand], depth + 1);
  };
  if (!is_float(node.type.scalar)) return 0;
  // A small float's code fills only the upper bits of an f16.
  if (node.type == f16)
    return kLowestOfF16 + std::min(std::countr_zero(possible_ones(program, id, 0)), 10);
  if (node.type != f32 || depth > kDeepest) return kLowestOfF32;
  switch (node.op) {
    case Opcode::constant: {
      const auto value = std::bit_cast<float>(node.immediates[0]);
      const bool is_whole = std::abs(value) < 0x1p31F && value == std::trunc(value);
      return !is_whole ? kLowestOfF32 : value == 0 ? 0 : std::countr_zero(uint32_t(int(value)));
    }
    case Opcode::cast:
    case Opcode::neg: return of(0);
    case Opcode::mul: return of(0) + of(1);
    case Opcode::add:
    case Opcode::sub: return std::min(of(0), of(1));
    case Opcode::select: return std::min(of(1), of(2));
    default: return kLowestOfF32;
  }
}

}  // namespace

int lowest_bit(Expr number) {
  if (number.is_literal()) return kLowestOfF32;
  return lowest_bit(detail::Draft::of(number.builder()).program, number.id(), 0);
}

}  // namespace heddle
