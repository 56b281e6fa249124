// A narrow integer is carried extended to an i32 or u32, and a narrow float as its bits in a u32.
// Only the operand of a narrow store and the result of a narrow load keep their types.
#include "heddle/ir/detail/op_table.hpp"
#include "heddle/ir/detail/rewriter.hpp"
#include "legalise/passes.hpp"

namespace heddle::detail::inline codegen {
namespace {

bool is_narrow(Type type) {
  return !type.is_fragment() && type.scalar != boolean && size_of(type.scalar) % 4 != 0;
}
Scalar carrier(Scalar type) { return !is_narrow(type) ? type : is_signed(type) ? i32 : u32; }

/// The low bits of a carried integer, as `type` is carried.
Expr wrap(Scalar type, Expr value) {
  const uint32_t spare = 32 - 8 * size_of(type);
  if (is_signed(type)) return bitcast(i32, value) << spare >> spare;
  return bitcast(u32, value) & (~0U >> spare);
}

/// The carried value as an f32, which holds every narrow value exactly.
Expr widen(Scalar from, Expr value) {
  if (from == f16) return emit(value.builder(), Opcode::unpack_f16, f32, {value});
  return from == bf16 ? bitcast(f32, value << 16) : cast(f32, value);
}

/// Gathers the bits that an f32 cannot hold into one, so that rounding twice is rounding once.
Expr integer_to_f32_sticky(Expr value) {
  const Expr magnitude = value.type() == i32 ? bitcast(u32, abs(value)) : value;
  const Expr sticky = (magnitude | ((magnitude & 0xff) + 0xff)) & ~0xffU;
  const Expr converted = cast(f32, select(magnitude < (1U << 24), magnitude, sticky));
  return value.type() == i32 ? select(value < 0, -converted, converted) : converted;
}

Expr round_to_bf16(Expr value) {
  const Expr bits = bitcast(u32, value);
  return select(is_nan(value), 0x7fc0, (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

Expr convert(Scalar to, Scalar from, Expr value) {
  if (to == boolean)
    return cast(boolean, is_float(from) && is_narrow(from) ? value & 0x7fff : value);
  if (is_integer(to) && !is_float(from))
    return wrap(to, from == boolean ? cast(u32, value) : value);
  if (to == bf16 && (from == i32 || from == u32))
    return round_to_bf16(integer_to_f32_sticky(value));
  const Expr wide = widen(from, value);
  if (to == f16) return emit(value.builder(), Opcode::pack_f16, u32, {wide});
  if (to == bf16) return round_to_bf16(wide);
  if (!is_narrow(to)) return cast(to, wide);
  const Expr whole = cast(carrier(to), wide);
  return clamp(whole, from_bits(to, to_bits(to, -1e9)), from_bits(to, to_bits(to, 1e9)));
}

}  // namespace

void lower_narrow_types(LegalProgram& legal) {
  if (!has_node(legal.program, [](const Node& node) { return is_narrow(node.type); })) return;
  const Program& source = legal.program;
  Builder builder(source.name);
  Rewriter rewriter(source, builder);
  rewriter.replay(0, Id(source.nodes.size()),
                  [&](Id id, std::span<const Expr> operands) -> std::optional<Expr> {
                    Node node = source.nodes[id];
                    const size_t count = operands.size() - (has_base(node) ? 1 : 0);
                    const Type last =
                        count == 0 ? Type{} : source.nodes[source.operands_of(id)[count - 1]].type;
                    if (!is_narrow(node.type) && !is_narrow(last)) return std::nullopt;
                    switch (node.op) {
                      case Opcode::cast: return convert(node.type.scalar, last.scalar, operands[0]);
                      case Opcode::bitcast:
                        return is_signed(node.type.scalar) == is_signed(last.scalar)
                                   ? operands[0]
                                   : wrap(node.type.scalar, operands[0]);
                      case Opcode::load_bytes: return cast(u32, rewriter.copy(id, operands));
                      case Opcode::store_bytes: {
                        std::vector<Expr> narrowed(operands.begin(), operands.end());
                        narrowed[1] = cast(last.scalar, operands[1]);
                        return rewriter.copy(id, narrowed);
                      }
                      default:
                        node.type.scalar = carrier(node.type.scalar);
                        node.name = 0;
                        return emit(builder, node, operands);
                    }
                  });
  legal.program = rewriter.finish();
}

}  // namespace heddle::detail::inline codegen
