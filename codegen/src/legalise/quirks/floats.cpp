// Float operations that a known driver gets wrong.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "heddle/ir/detail/op_table.hpp"
#include "heddle/ir/detail/rewriter.hpp"
#include "legalise/passes.hpp"
#include "legalise/quirks/quirks.hpp"
#include "legalise/soft_float.hpp"

namespace heddle::detail::inline codegen {
namespace {

constexpr uint32_t kInfinity = 0x7f800000, kLeastNormal = 0x00800000;

/// lavapipe rounds ties away from zero when its vectors are wider than the CPU's. Half of a tie is
/// no tie, and lies nearest to half of the even neighbour.
Expr mend_ties(Expr x) {
  const Expr nearest = round(x);
  return select(abs(nearest - x) == 0.5, round(x * 0.5) * 2, nearest);
}

/// lavapipe gives garbage for a division by what it can prove to be zero, and 0 for 0 / NaN.
Expr mend_division(Expr a, Expr b) {
  const Expr bits = bitcast(u32, b);
  return select((bits << 1) - 1 >= kInfinity << 1, a * bitcast(f32, bits | kInfinity), a / b);
}

/// SwiftShader clamps the operand, which makes NaN infinite and may leave a subnormal in place of
/// 0.
Expr mend_exponential(Opcode op, Expr x) {
  const double lowest = -126 * (op == Opcode::exp ? std::numbers::ln2 : 1);
  return select(soft_is_nan(x), x, select(x < lowest, 0, apply(op, {x})));
}

/// SwiftShader reads the operand's bits as those of a positive normal number, whatever they are.
Expr mend_logarithm(Opcode op, Expr x) {
  const Expr bits = bitcast(u32, x);
  const Expr outside = select((bits & kInfinity) == 0, -std::numeric_limits<float>::infinity(),
                              x.builder().constant(f32, std::numeric_limits<float>::quiet_NaN()));
  return select(bits - kLeastNormal <= kInfinity - kLeastNormal, apply(op, {x}), outside);
}

std::optional<Expr> mend_for_lavapipe(Opcode op, Expr a, Expr b) {
  if (op == Opcode::round) return mend_ties(a);
  if (op != Opcode::div) return std::nullopt;
  const Node& divisor = node_of(b);
  const bool is_plain =
      divisor.op == Opcode::constant && std::isnormal(std::bit_cast<float>(divisor.immediates[0]));
  return is_plain ? std::nullopt : std::optional(mend_division(a, b));
}

std::optional<Expr> mend_for_swiftshader(Opcode op, Expr x) {
  if (op == Opcode::exp || op == Opcode::exp2) return mend_exponential(op, x);
  if (op == Opcode::log || op == Opcode::log2) return mend_logarithm(op, x);
  return std::nullopt;
}

/// The stores that no load can take its value from: the buffer has none, or a barrier comes first.
std::vector<bool> stores_not_read_back(const Program& program) {
  std::vector<bool> is_read(program.buffers.size());
  for (const Node& node : program.nodes) {
    if (is_load(node.op) || is_atomic(node.op)) is_read[node.immediates[0]] = true;
  }
  std::vector<bool> leaving(program.nodes.size());
  bool fenced = false;
  for (auto id = Id(program.nodes.size()); id-- > 0;) {
    const Node& node = program.nodes[id];
    if (is_store(node.op)) {
      leaving[id] = !is_read[node.immediates[0]] ||
                    (fenced && program.buffers[node.immediates[0]].space == Space::workgroup);
    } else if (info(node.op).effect > Effect::pure) {
      fenced = node.op == Opcode::barrier || node.op == Opcode::subgroup_barrier;
    }
  }
  return leaving;
}

/// Whether a driver could follow a narrowed value to where it is widened again. Mesa then drops
/// both conversions, and the rounding with them.
bool may_widen_what_it_narrows(const Program& program) {
  const std::vector<bool> leaving = stores_not_read_back(program);
  std::vector<bool> narrowed(program.nodes.size());
  for (Id id = 0; id < program.nodes.size(); ++id) {
    const Node& node = program.nodes[id];
    const bool uses_one = std::ranges::any_of(program.operands_of(id),
                                              [&](Id operand) { return bool(narrowed[operand]); });
    if (uses_one && !leaving[id] &&
        (node.op == Opcode::unpack_f16 || info(node.op).effect != Effect::pure))
      return true;
    narrowed[id] = uses_one || node.op == Opcode::pack_f16;
  }
  return false;
}

}  // namespace

void mend_floats(LegalProgram& legal, Drivers possible) {
  const Program& source = legal.program;
  const bool hides_narrowing = may_widen_what_it_narrows(source);
  if (!possible.lavapipe && !possible.swiftshader && !hides_narrowing) return;
  if (hides_narrowing) note_emulated(legal, "f16 conversions, in integer code");

  Builder builder(source.name);
  legal.program =
      rewrite(source, builder, [&](Id id, std::span<const Expr> operands) -> std::optional<Expr> {
        const Node& node = source.nodes[id];
        if (node.op == Opcode::pack_f16 && hides_narrowing) return soft_pack_f16(operands[0]);
        if (node.type != f32 || !is_arithmetic(node.op)) return std::nullopt;
        std::optional<Expr> mended;
        if (possible.lavapipe)
          mended = mend_for_lavapipe(node.op, operands.front(), operands.back());
        if (possible.swiftshader && !mended) mended = mend_for_swiftshader(node.op, operands[0]);
        return mended;
      });
}

}  // namespace heddle::detail::inline codegen
