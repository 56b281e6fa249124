#include "heddle/export/formulas.hpp"
#include "heddle/ir/detail/evaluate.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/op_table.hpp"

namespace heddle::detail::inline exporter {
namespace {

using Op = Formulas::Op;

constexpr uint64_t kWord = uint64_t{1} << 32;

Formula wrapped(Formula value) { return value.most() < kWord ? value : value % kWord; }

/// What is the same for either sign.
std::optional<Formula> on_bits(Opcode op, Scalar type, const std::vector<Formula>& in) {
  Formulas& all = *in[0].all;
  switch (op) {
    case Opcode::add: return wrapped(in[0] + in[1]);
    case Opcode::sub: return all.apply(Op::sub, {in[0] + kWord, in[1]}) % kWord;
    case Opcode::neg: return all.apply(Op::sub, {all.number(kWord), in[0]}) % kWord;
    case Opcode::mul: return wrapped(in[0] * in[1]);
    case Opcode::bit_and: return all.apply(Op::bit_and, in);
    case Opcode::bit_or: return all.apply(Op::bit_or, in);
    case Opcode::bit_xor: return all.apply(Op::bit_xor, in);
    case Opcode::bit_not:
      return all.apply(Op::bit_xor, {in[0], all.number(type == boolean ? 1 : kWord - 1)});
    case Opcode::shl: return wrapped(all.apply(Op::shl, {in[0], in[1] % 32}));
    case Opcode::eq: return equals(in[0], in[1]);
    case Opcode::ne: return equals(equals(in[0], in[1]), 0);
    default: return std::nullopt;
  }
}

std::optional<Formula> on_unsigned(Opcode op, const std::vector<Formula>& in) {
  switch (op) {
    case Opcode::mul_high: return in[0] * in[1] / kWord;
    case Opcode::div: return choose(in[1], in[0] / in[1], kWord - 1);
    case Opcode::rem: return in[0] % in[1];
    case Opcode::min: return smaller(in[0], in[1]);
    case Opcode::max: return larger(in[0], in[1]);
    case Opcode::shr: return in[0].all->apply(Op::shr, {in[0], in[1] % 32});
    case Opcode::lt: return equals(at_most(in[1], in[0]), 0);
    case Opcode::le: return at_most(in[0], in[1]);
    default: return std::nullopt;
  }
}

std::optional<Formula> translate(const Node& node, Scalar operand, const std::vector<Formula>& in) {
  const Scalar result = node.type.scalar;
  if (node.op == Opcode::select) return choose(in[0], in[1], in[2]);
  if (operand != u32 && operand != i32 && operand != boolean) return std::nullopt;
  if (node.op == Opcode::cast || node.op == Opcode::bitcast)
    return result == u32 || result == i32 ? std::optional(in[0]) : std::nullopt;
  if (const std::optional<Formula> value = on_bits(node.op, operand, in)) return value;
  return operand == i32 ? std::nullopt : on_unsigned(node.op, in);
}

Formula arithmetic(const Program& program, Id id, const std::vector<Formula>& values) {
  const Node& node = program.nodes[id];
  std::vector<Formula> in;
  std::array<uint32_t, 3> constants = {};
  bool is_constant = true;
  for (const Id operand : program.operands_of(id)) {
    constants.at(in.size()) = uint32_t(values[operand].constant().value_or(0));
    is_constant &= in.emplace_back(values[operand]).constant().has_value();
  }
  if (node.type == i64) return in[1] * kWord + in[0];
  const Scalar operand = program.nodes[program.operands_of(id)[0]].type.scalar;
  if (is_constant) {
    return in[0].all->number(
        evaluate(node.op, node.type.scalar, operand, constants[0], constants[1], constants[2]));
  }
  if (const std::optional<Formula> value = translate(node, operand, in)) return *value;
  fail(ErrorKind::unsupported,
       "'{}': its grid or a buffer's count takes {} of {}, and an export computes those by u32 "
       "arithmetic, comparisons and shifts",
       program.name, info(node.op).name, operand);
}

}  // namespace

LaunchFormulas::LaunchFormulas(Formulas& all, const Program& canonical,
                               std::span<const Formula> params)
    : values_(end_of_launch_values(canonical)) {
  std::vector<Id> roots(canonical.grid.begin(), canonical.grid.end());
  for (const BufferDecl& buffer : canonical.buffers) roots.push_back(buffer.count);
  for (const Id id : dependencies(canonical, roots)) {
    const Node& node = canonical.nodes[id];
    values_[id] = node.op == Opcode::constant ? all.number(node.immediates[0])
                  : node.op == Opcode::param  ? params[node.immediates[0]]
                                              : arithmetic(canonical, id, values_);
  }
}

}  // namespace heddle::detail::inline exporter
