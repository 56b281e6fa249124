#include "tiled/digits.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "heddle/ir/detail/draft.hpp"

namespace heddle::detail::inline tensor {
namespace {

Digits digits_of_product(const Digits& a, const Digits& b) {
  // A power of two only moves the other's digits.
  const int spared = a.count == 1 || b.count == 1 ? 1 : 0;
  return {a.count + b.count - spared, a.lowest + b.lowest, a.highest + b.highest - spared};
}

Digits digits_of_constant(float value) {
  if (value == 0 || !std::isfinite(value)) return {1, 0, 1};
  int highest = 0;
  const auto significand = uint32_t(std::ldexp(std::frexp(std::abs(value), &highest), 24));
  const int count = 24 - std::countr_zero(significand);
  return {count, highest - count, highest};
}

struct DigitFinder {
  const Program& program;
  std::span<const Id> values;
  Digits known;

  Digits find(Id id, int depth) const {
    constexpr int kDeepest = 6;
    const Node& node = program.nodes[id];
    if (std::ranges::count(values, id) != 0) return known;
    if (node.type != f32 || depth > kDeepest) return Digits::of(node.type.scalar);
    const auto of = [&](size_t operand) {
      return find(program.operands_of(id)[operand], depth + 1);
    };
    switch (node.op) {
      case Opcode::constant: return digits_of_constant(std::bit_cast<float>(node.immediates[0]));
      case Opcode::cast:
      case Opcode::neg: return of(0);
      case Opcode::mul: return digits_of_product(of(0), of(1));
      case Opcode::select: {
        const Digits a = of(1);
        const Digits b = of(2);
        return {std::max(a.count, b.count), std::min(a.lowest, b.lowest),
                std::max(a.highest, b.highest)};
      }
      default: return {};
    }
  }
};

}  // namespace

Digits Digits::of(Scalar type) {
  if (type == f16) return {11, -24, 16};
  return type == bf16 ? Digits{8, -133, 128} : Digits{};
}

Digits Digits::of_scales(const Encoding& encoding) {
  Digits scale;
  switch (encoding.scale) {
    case Encoding::Scale::float16: scale = of(f16); break;
    case Encoding::Scale::bfloat16: scale = of(bf16); break;
    case Encoding::Scale::ue4m3: scale = {4, -9, 9}; break;
    case Encoding::Scale::half_ue4m3: scale = {4, -10, 8}; break;
    case Encoding::Scale::eighth_float16: scale = {11, -27, 13}; break;
    case Encoding::Scale::ue8m0:
    case Encoding::Scale::e8m0: scale = {1, -128, 128}; break;
    default: break;
  }
  if (encoding.block == 0) return scale;
  if (encoding.has_float_multipliers) return digits_of_product(scale, {4, -9, 9});
  return digits_of_product(scale, encoding.has_nibbles ? Digits{4, 0, 4} : Digits{7, 0, 8});
}

Digits Digits::of(Expr value, std::span<const Id> values, const Digits& known) {
  return DigitFinder{Draft::of(value.builder()).program, values, known}.find(value.id(), 0);
}

bool Digits::fit(Scalar type) const {
  const Digits room = of(type);
  return count <= room.count && lowest >= room.lowest && highest <= room.highest;
}

}  // namespace heddle::detail::inline tensor
