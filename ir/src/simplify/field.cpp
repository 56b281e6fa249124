#include "heddle/ir/detail/field.hpp"

namespace heddle::detail::inline ir {
namespace {

Field trace(const Program& program, Id value, uint32_t steps) {
  const Node& node = program.nodes[value];
  const std::span<const Id> operands = program.operands_of(value);
  if (steps == 0 || operands.empty()) return {value};
  const Type from = program.nodes[operands[0]].type;
  if (from != i32 && from != u32) return {value};
  if (node.op == Opcode::bitcast) return trace(program, operands[0], steps - 1);
  const Node& right = program.nodes[operands.back()];
  if (right.op != Opcode::constant ||
      (node.op != Opcode::bit_and && node.op != Opcode::shl && node.op != Opcode::shr))
    return {value};

  const Field in = trace(program, operands[0], steps - 1);
  const uint32_t bits = right.immediates[0];
  if (node.op == Opcode::bit_and) return {in.word, in.shift, in.kept & bits, in.zeros | ~bits};
  const uint32_t count = bits & 31;
  if (node.op == Opcode::shl)
    return {in.word, in.shift - int32_t(count), in.kept << count, ~(~in.zeros << count)};
  const uint32_t vacated = ~(~0U >> count);
  Field out{in.word, in.shift + int32_t(count), in.kept >> count, in.zeros >> count};
  if (from == u32) out.zeros |= vacated;
  if (from == i32 && int32_t(in.kept) < 0) out.signs = vacated;
  return out;
}

}  // namespace

Field field_of(const Program& program, Id value) {
  constexpr uint32_t kMaxSteps = 12;
  return trace(program, value, kMaxSteps);
}

}  // namespace heddle::detail::inline ir
