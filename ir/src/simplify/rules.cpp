// Algebraic rules. Integer constants move right and outward, so that the addresses of an unrolled
// loop become one base plus constants. No rule removes a guard that legalisation adds (a masked
// shift count, a divisor kept from zero) unless the ranges prove it idle.
#include <bit>

#include "heddle/ir/detail/field.hpp"
#include "heddle/ir/detail/op_table.hpp"
#include "simplify/folder.hpp"

namespace heddle::detail::inline ir {
namespace {

constexpr uint32_t kAllOnes = ~uint32_t{0};

bool commutes(Opcode op) {
  return op == Opcode::add || op == Opcode::mul || op == Opcode::min || op == Opcode::max ||
         op == Opcode::bit_and || op == Opcode::bit_or || op == Opcode::bit_xor;
}

}  // namespace

Id Folder::rewrite(const Node& node, std::span<const Id> operands) {
  const Id a = operands.front();
  const Id b = operands.back();
  switch (node.op) {
    case Opcode::select:
      if (is_constant(a)) return operands[facts_[a].low != 0 ? 1 : 2];
      return operands[1] == b ? b : kNoId;
    case Opcode::extract:
      return program_.nodes[a].op == Opcode::pack ? program_.operands_of(a)[node.immediates[0]]
                                                  : kNoId;
    case Opcode::cast:
    case Opcode::bitcast:
    case Opcode::unpack_f16: return rewrite_conversion(node, a);
    case Opcode::bit_not:
    case Opcode::neg: return program_.nodes[a].op == node.op ? program_.operands_of(a)[0] : kNoId;
    case Opcode::abs: return node.type == i32 && facts_[a].is_non_negative() ? a : kNoId;
    default: break;
  }
  if (!is_arithmetic(node.op) || is_native(node.op) || operands.size() != 2 ||
      info(node.op).rule == Rule::predicate)
    return kNoId;
  if (node.type != f32) return rewrite_integer(node.op, a, b);
  const bool by_one = is_constant(b) && facts_[b].low == std::bit_cast<uint32_t>(1.0F);
  return by_one && (node.op == Opcode::mul || node.op == Opcode::div) ? a : kNoId;
}

Id Folder::rewrite_conversion(const Node& node, Id value) {
  const Type from = program_.nodes[value].type;
  Node changed = node;
  if (node.op == Opcode::unpack_f16) {
    const auto masked = match_constant(value, Opcode::bit_and);
    return masked && masked->right == 0xffff ? add(node, std::array{masked->left}) : kNoId;
  }
  if (from == node.type) return value;
  if (node.op == Opcode::bitcast) {
    const auto inner = match(value, Opcode::bitcast);
    return inner ? add(node, std::array{inner->left}) : kNoId;
  }
  if (is_integer(from.scalar) && is_integer(node.type.scalar) &&
      size_of(from.scalar) == size_of(node.type.scalar)) {
    changed.op = Opcode::bitcast;
    return add(changed, std::array{value});
  }
  return kNoId;
}

Id Folder::rewrite_integer(Opcode op, Id a, Id b) {
  if (commutes(op) && is_constant(a)) return binary(op, b, a);
  const Type type = program_.nodes[a].type;
  if (a == b) {
    if (op == Opcode::sub || op == Opcode::bit_xor) return constant(type, 0);
    if (op == Opcode::min || op == Opcode::max || op == Opcode::bit_and || op == Opcode::bit_or)
      return a;
  }
  if (type != i32 || (facts_[a].is_non_negative() && facts_[b].is_non_negative())) {
    if (const Id rewritten = rewrite_unsigned(op, a, b); rewritten != kNoId) return rewritten;
  }
  if (is_constant(b)) return rewrite_by_constant(op, a, facts_[b].low);
  if (op == Opcode::bit_or && type == u32) return rejoin_fields(a, b);
  if (op != Opcode::add) return kNoId;
  if (const auto sum = match_constant(a, Opcode::add))
    return with_constant(op, binary(op, sum->left, b), sum->right);
  if (const auto sum = match_constant(b, Opcode::add))
    return with_constant(op, binary(op, a, sum->left), sum->right);
  return kNoId;
}

/// Narrow values that were taken out of one word and are put back side by side are that word.
Id Folder::rejoin_fields(Id a, Id b) {
  const Field low = field_of(program_, a);
  const Field high = field_of(program_, b);
  const auto is_exact = [](const Field& field) { return (field.kept | field.zeros) == kAllOnes; };
  if (low.word != high.word || low.shift != 0 || high.shift != 0 || !is_exact(low) ||
      !is_exact(high))
    return kNoId;
  const Id word =
      add({.op = Opcode::bitcast, .type = u32, .region = region_}, std::array{low.word});
  return with_constant(Opcode::bit_and, word, low.kept | high.kept);
}

Id Folder::rewrite_unsigned(Opcode op, Id a, Id b) {
  const Facts left = facts_[a];
  const Facts right = facts_[b];
  if (op == Opcode::min || op == Opcode::max) {
    if (left.high <= right.low) return op == Opcode::min ? a : b;
    if (right.high <= left.low) return op == Opcode::min ? b : a;
  }
  if (op == Opcode::rem && left.high < right.low) return a;
  if (!is_constant(b)) return kNoId;
  if (op == Opcode::div || op == Opcode::rem) return rewrite_division(op, a, right.low);
  return op == Opcode::shr && program_.nodes[a].type == u32 ? rewrite_shift_right(a, right.low & 31)
                                                            : kNoId;
}

Id Folder::rewrite_by_constant(Opcode op, Id a, uint32_t bits) {
  const auto inner = match_constant(a, op);
  switch (op) {
    case Opcode::add:
      if (inner) return with_constant(op, inner->left, inner->right + bits);
      return bits == 0 ? a : kNoId;
    case Opcode::sub:
      if (const auto sum = match_constant(a, Opcode::add); sum && sum->right >= bits) {
        return with_constant(Opcode::add, sum->left, sum->right - bits);
      }
      [[fallthrough]];
    case Opcode::bit_or:
    case Opcode::bit_xor: return bits == 0 ? a : kNoId;
    case Opcode::shl:
    case Opcode::shr: return (bits & 31) == 0 ? a : kNoId;
    case Opcode::mul:
      if (bits == 1) return a;
      if (inner) return with_constant(op, inner->left, inner->right * bits);
      if (const auto sum = match_constant(a, Opcode::add)) {
        return with_constant(Opcode::add, with_constant(op, sum->left, bits), sum->right * bits);
      }
      return kNoId;
    case Opcode::bit_and: return rewrite_mask(a, bits);
    default: return kNoId;
  }
}

/// A sum without those of its terms that cannot reach its lowest `width` bits.
Id Folder::low_terms(Id value, uint32_t width, uint32_t steps) {
  if (is_constant(value) && width < 32)
    return constant(program_.nodes[value].type, facts_[value].low & ~(kAllOnes << width));
  const auto sum = match(value, Opcode::add);
  if (!sum || steps == 0) return value;
  if (facts_[sum->right].trailing_zeros() >= width) return low_terms(sum->left, width, steps - 1);
  if (facts_[sum->left].trailing_zeros() >= width) return low_terms(sum->right, width, steps - 1);
  const Id left = low_terms(sum->left, width, steps - 1);
  const Id right = low_terms(sum->right, width, steps - 1);
  return left == sum->left && right == sum->right ? value : binary(Opcode::add, left, right);
}

Id Folder::rewrite_mask(Id a, uint32_t bits) {
  const Facts value = facts_[a];
  const uint64_t possible = (uint64_t{1} << std::bit_width(value.high)) - 1;
  if ((possible >> value.trailing_zeros() << value.trailing_zeros() & ~bits) == 0) return a;
  if (const auto sum = match(a, Opcode::add)) {
    constexpr uint32_t kMaxSteps = 3;
    if (const Id rest = low_terms(a, uint32_t(std::bit_width(bits)), kMaxSteps); rest != a)
      return with_constant(Opcode::bit_and, rest, bits);
    // A constant that only fills zeros carries nothing, so it can be masked apart.
    if (const uint32_t added = facts_[sum->right].low;
        is_constant(sum->right) &&
        uint32_t(std::bit_width(added)) <= facts_[sum->left].trailing_zeros())
      return with_constant(Opcode::add, with_constant(Opcode::bit_and, sum->left, bits),
                           added & bits);
  }
  const auto inner = match_constant(a, Opcode::bit_and);
  return inner ? with_constant(Opcode::bit_and, inner->left, inner->right & bits) : kNoId;
}

Id Folder::rewrite_division(Opcode op, Id a, uint32_t divisor) {
  if (divisor == 0) return kNoId;
  if (std::has_single_bit(divisor)) {
    return op == Opcode::div ? with_constant(Opcode::shr, a, std::countr_zero(divisor))
                             : with_constant(Opcode::bit_and, a, divisor - 1);
  }
  const auto product = match_constant(a, Opcode::mul);
  if (!product || product->right % divisor != 0 ||
      uint64_t{facts_[product->left].high} * product->right > kAllOnes)
    return kNoId;
  return with_constant(Opcode::mul, product->left,
                       op == Opcode::div ? product->right / divisor : 0);
}

Id Folder::rewrite_shift_right(Id a, uint32_t count) {
  if (count == 0) return a;
  if (const auto inner = match_constant(a, Opcode::shr);
      inner && (inner->right & 31) + count < 32) {
    return with_constant(Opcode::shr, inner->left, (inner->right & 31) + count);
  }
  if (const auto product = match_constant(a, Opcode::mul)) {
    if (uint32_t(std::countr_zero(product->right)) >= count &&
        uint64_t{facts_[product->left].high} * product->right <= kAllOnes) {
      return with_constant(Opcode::mul, product->left, product->right >> count);
    }
  }
  if (const auto sum = match(a, Opcode::add)) {
    const Facts base = facts_[sum->left];
    const Facts added = facts_[sum->right];
    const uint32_t zeros = std::min(base.trailing_zeros(), count);
    if (added.high >> zeros == 0) return with_constant(Opcode::shr, sum->left, count);
    if (std::max(zeros, added.trailing_zeros()) >= count && is_constant(sum->right) &&
        uint64_t{base.high} + added.high <= kAllOnes) {
      return with_constant(Opcode::add, with_constant(Opcode::shr, sum->left, count),
                           added.low >> count);
    }
  }
  return kNoId;
}

}  // namespace heddle::detail::inline ir
