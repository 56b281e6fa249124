// Integer ranges and known low bits. Wrapping keeps low bits true, and widens a range to anything.
#include "heddle/ir/detail/facts.hpp"

#include <algorithm>
#include <bit>
#include <tuple>

#include "heddle/ir/detail/op_table.hpp"

namespace heddle::detail::inline ir {
namespace {

constexpr uint32_t kMax = ~uint32_t{0};

uint32_t low_mask(uint32_t bits) { return bits >= 32 ? kMax : (1U << bits) - 1; }

Facts make(uint64_t low, uint64_t high, uint32_t known_bits = 0, uint32_t remainder = 0) {
  known_bits = std::min(known_bits, 32U);
  const uint32_t mask = low_mask(known_bits);
  remainder &= mask;
  if (low >> 32 != high >> 32) std::tie(low, high) = std::pair(0, kMax);
  Facts facts{uint32_t(low), uint32_t(high), known_bits, remainder};
  // Pull both ends in to numbers that have the known bits.
  const uint32_t up = (remainder - facts.low) & mask;
  if (up <= facts.high - facts.low) {
    facts.low += up;
    facts.high -= (facts.high - remainder) & mask;
  }
  return facts.is_constant() ? Facts::exactly(facts.low) : facts;
}

uint32_t shared_bits(const Facts& a, const Facts& b) {
  return std::min(
      {a.known_bits, b.known_bits, uint32_t(std::countr_zero(a.remainder ^ b.remainder))});
}

Facts either(const Facts& a, const Facts& b) {
  return make(std::min(a.low, b.low), std::max(a.high, b.high), shared_bits(a, b), a.remainder);
}

Facts product(const Facts& a, const Facts& b) {
  const uint32_t known =
      std::min(a.known_bits + b.trailing_zeros(), b.known_bits + a.trailing_zeros());
  return make(uint64_t{a.low} * b.low, uint64_t{a.high} * b.high, known, a.remainder * b.remainder);
}

Facts shifted_right(const Facts& a, uint32_t count) {
  return make(a.low >> count, a.high >> count, a.known_bits - std::min(a.known_bits, count),
              a.remainder >> count);
}

Facts masked(const Facts& a, const Facts& b) {
  // Where a constant mask is zero, the other side's bits need not be known.
  const uint32_t known_a = low_mask(a.known_bits);
  const uint32_t known_b = low_mask(b.known_bits);
  const uint32_t known = (known_a & known_b) | (known_a & ~a.remainder) | (known_b & ~b.remainder);
  return make(0, std::min(a.high, b.high), std::countr_one(known), a.remainder & b.remainder);
}

Facts truth(bool always, bool never) { return make(always ? 1 : 0, never ? 0 : 1); }

/// The ops that treat signed and unsigned alike.
Facts of_bits(Opcode op, const Facts& a, const Facts& b) {
  const uint32_t known = std::min(a.known_bits, b.known_bits);
  const uint32_t ones = low_mask(std::bit_width(a.high | b.high));
  const bool differ = a.high < b.low || b.high < a.low || shared_bits(a, b) < known;
  constexpr uint64_t kWrap = uint64_t{1} << 32;
  switch (op) {
    case Opcode::add:
      return make(uint64_t{a.low} + b.low, uint64_t{a.high} + b.high, known,
                  a.remainder + b.remainder);
    case Opcode::sub:
      return make(kWrap + a.low - b.high, kWrap + a.high - b.low, known, a.remainder - b.remainder);
    case Opcode::mul: return product(a, b);
    case Opcode::mul_high: return make(0, uint64_t{a.high} * b.high >> 32);
    case Opcode::shl:
      return b.is_constant() ? product(a, Facts::exactly(1U << (b.low & 31)))
                             : make(0, kMax, a.trailing_zeros());
    case Opcode::bit_and: return masked(a, b);
    case Opcode::bit_or:
      return make(std::max(a.low, b.low), ones, known, a.remainder | b.remainder);
    case Opcode::bit_xor: return make(0, ones, known, a.remainder ^ b.remainder);
    case Opcode::popcount:
    case Opcode::leading_zeros: return make(0, 32);
    case Opcode::eq: return truth(false, differ);
    case Opcode::ne: return truth(differ, false);
    default: return {};
  }
}

/// Sound for signed operands too, if neither is negative.
Facts of_unsigned(Opcode op, const Facts& a, const Facts& b) {
  switch (op) {
    case Opcode::div: return b.low == 0 ? Facts{} : make(a.low / b.high, a.high / b.low);
    case Opcode::rem:
      if (a.is_constant() && b.is_constant() && b.low != 0) return Facts::exactly(a.low % b.low);
      return make(0, std::min(a.high, b.high == 0 ? 0 : b.high - 1),
                  std::min(a.trailing_zeros(), b.trailing_zeros()));
    case Opcode::shr: return b.is_constant() ? shifted_right(a, b.low & 31) : make(0, a.high);
    case Opcode::min:
      return make(std::min(a.low, b.low), std::min(a.high, b.high), shared_bits(a, b), a.remainder);
    case Opcode::max:
      return make(std::max(a.low, b.low), std::max(a.high, b.high), shared_bits(a, b), a.remainder);
    case Opcode::lt: return truth(a.high < b.low, a.low >= b.high);
    case Opcode::le: return truth(a.high <= b.low, a.low > b.high);
    default: return of_bits(op, a, b);
  }
}

Facts of_signed(Opcode op, const Facts& a, const Facts& b) {
  if (a.is_non_negative() && b.is_non_negative()) return of_unsigned(op, a, b);
  if (op == Opcode::max && (a.is_non_negative() || b.is_non_negative())) return make(0, 0x7fffffff);
  return of_bits(op, a, b);
}

Facts of_type(Type type) {
  if (type == boolean) return make(0, 1);
  return type == u8 || type == u16 ? make(0, low_mask(8 * size_of(type.scalar))) : Facts{};
}

Facts of_conversion(Type to, Type from, const Facts& value) {
  if (!is_integer(to.scalar) || is_float(from.scalar)) return of_type(to);
  const uint32_t bits = 8 * size_of(to.scalar);
  return bits == 32 || value.high <= low_mask(is_signed(to.scalar) ? bits - 1 : bits) ? value
                                                                                      : of_type(to);
}

Facts of_induction(const Facts& start, const Facts& end, uint32_t step) {
  if (end.high <= start.low) return start;
  const bool may_wrap = uint64_t{end.high} - 1 + step > kMax;
  return make(may_wrap ? 0 : start.low, end.high - 1,
              std::min(start.known_bits, uint32_t(std::countr_zero(step))), start.remainder);
}

}  // namespace

uint32_t Facts::trailing_zeros() const {
  return std::min(known_bits, uint32_t(std::countr_zero(remainder)));
}

Facts derive_facts(const Program& program, Id id, std::span<const Facts> earlier) {
  const Node& node = program.nodes[id];
  const std::span<const Id> operands = program.operands_of(id);
  const auto facts = [&](size_t index) {
    return earlier[operands[std::min(index, operands.size() - 1)]];
  };
  switch (node.op) {
    case Opcode::constant: return Facts::exactly(node.immediates[0]);
    case Opcode::param: {
      const Param& param = program.params[node.immediates[0]];
      return make(0, param.max, std::countr_zero(param.multiple_of));
    }
    case Opcode::local_index: return make(0, program.workgroup.size() - 1);
    case Opcode::group_id: {
      // The grid is known once its nodes are, which in canonical order is before any id.
      const Id groups = program.grid[node.immediates[0]];
      return groups < id ? make(0, std::max(earlier[groups].high, 1U) - 1) : Facts{};
    }
    case Opcode::for_: return of_induction(facts(0), facts(1), node.immediates[0]);
    case Opcode::select: return either(facts(1), facts(2));
    case Opcode::cast:
    case Opcode::bitcast:
      return of_conversion(node.type, program.nodes[operands[0]].type, facts(0));
    case Opcode::pack_f16: return make(0, 0xffff);
    default: break;
  }
  if (!is_arithmetic(node.op) || is_native(node.op)) return of_type(node.type);
  const Type operand = program.nodes[operands[0]].type;
  if (operand == f32) return of_type(node.type);
  const Facts derived = operand == i32 ? of_signed(node.op, facts(0), facts(1))
                                       : of_unsigned(node.op, facts(0), facts(1));
  return node.type == boolean && derived.high > 1 ? of_type(boolean) : derived;
}

std::vector<Facts> analyse(const Program& program) {
  std::vector<Facts> facts;
  facts.reserve(program.nodes.size());
  for (Id id = 0; id < program.nodes.size(); ++id)
    facts.push_back(derive_facts(program, id, facts));
  return facts;
}

std::optional<uint32_t> upper_bound(const Program& program, Id id, uint32_t unbounded) {
  if (program.nodes[id].op == Opcode::constant) return program.nodes[id].immediates[0];
  std::vector<Facts> facts(id + 1);
  for (const Id used : dependencies(program, {&id, 1})) {
    const Node& node = program.nodes[used];
    if (node.op == Opcode::param && program.params[node.immediates[0]].max >= unbounded)
      return std::nullopt;
    facts[used] = derive_facts(program, used, facts);
  }
  return facts[id].high;
}

}  // namespace heddle::detail::inline ir
