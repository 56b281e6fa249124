// Two f16s that are narrowed into one word are made together. Where each is a small integer times
// an f16 scale, as decoded weights are, no conversion is needed at all: the integer's bits go into
// the significand of a power of two, which is then subtracted. Only the product rounds, so the
// result has the same bits.
#include <bit>

#include "heddle/ir/detail/field.hpp"
#include "heddle/ir/detail/rewriter.hpp"
#include "legalise/passes.hpp"

namespace heddle::detail {
namespace {

/// code · scale, where the code lies within one byte of a word.
struct Weight {
  Id word, scale;
  uint32_t byte;
  uint32_t mask, flips;  ///< (byte & mask) ^ flips is the f16 code + bias.
  double bias;
};

std::optional<Id> operand_of(const Program& program, Id id, Opcode op, size_t index = 0) {
  return program.nodes[id].op == op ? std::optional(program.operands_of(id)[index]) : std::nullopt;
}

std::optional<Weight> as_weight(const Program& program, Id value) {
  if (program.nodes[value].op != Opcode::mul) return std::nullopt;
  const auto code = operand_of(program, program.operands_of(value)[0], Opcode::cast);
  const auto scale = operand_of(program, program.operands_of(value)[1], Opcode::unpack_f16);
  if (!code || !scale) return std::nullopt;
  const Field field = field_of(program, *code);
  const bool has_sign = field.signs != 0 && program.nodes[*code].type == i32;
  const auto bits = uint32_t(std::countr_one(field.kept));
  const auto first = uint32_t(field.shift) % 8;
  if (bits == 0 || first + bits > 8 || (has_sign ? field.signs : field.zeros) != ~0U << bits)
    return std::nullopt;
  // At this power of two, the field's lowest bit is worth one.
  const uint32_t power = 1024 >> first;
  const uint32_t sign = has_sign ? 1U << (bits - 1) : 0;
  return Weight{field.word,
                *scale,
                uint32_t(field.shift) / 8,
                field.kept << first,
                to_bits(f16, power) | sign << first,
                double(power + sign)};
}

Expr decode(Rewriter& rewriter, const Weight& low, const Weight& high) {
  const auto gather = [&](Id first, Id second, uint32_t picks) {
    return apply(Opcode::permute_bytes,
                 {bitcast(u32, rewriter[first]), bitcast(u32, rewriter[second]), picks});
  };
  const Expr bytes = gather(low.word, high.word, low.byte * 0x11 + (4 + high.byte) * 0x1100);
  const Expr biased = apply(Opcode::mask_and_flip,
                            {bytes, low.mask | high.mask << 16, low.flips | high.flips << 16});
  constexpr uint32_t kOnes = 0x3c003c00;
  constexpr uint32_t kMinusZeros = 0x80008000;
  const Expr codes = apply(
      Opcode::fma_f16x2, {biased, kOnes, to_bits(f16, -low.bias) | to_bits(f16, -high.bias) << 16});
  return apply(Opcode::fma_f16x2, {codes, gather(low.scale, high.scale, 0x5410), kMinusZeros});
}

}  // namespace

void pair_halves(LegalProgram& legal) {
  const Program& source = legal.program;
  if (legal.target.api != Api::cuda ||
      !has_node(source, [](const Node& node) { return node.op == Opcode::pack_f16; }))
    return;
  Builder builder(source.name);
  Rewriter rewriter(source, builder);
  rewriter.replay(
      0, Id(source.nodes.size()), [&](Id id, std::span<const Expr>) -> std::optional<Expr> {
        if (source.nodes[id].op != Opcode::bit_or) return std::nullopt;
        const std::span<const Id> sides = source.operands_of(id);
        const Field upper = field_of(source, sides[1]);
        const auto low = operand_of(source, sides[0], Opcode::pack_f16);
        const auto high = operand_of(source, upper.word, Opcode::pack_f16);
        if (!low || !high || upper.shift != -16 || upper.kept != 0xffff0000) return std::nullopt;
        const auto first = as_weight(source, *low);
        const auto second = as_weight(source, *high);
        if (first && second) return decode(rewriter, *first, *second);
        // The paired conversion came with bf16.
        if (legal.target.matrix_shape(bf16, bf16) == nullptr) return std::nullopt;
        return emit(builder, Opcode::pack_f16x2, u32, {rewriter[*low], rewriter[*high]});
      });
  legal.program = rewriter.finish();
}

}  // namespace heddle::detail
