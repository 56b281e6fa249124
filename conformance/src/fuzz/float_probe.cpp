#include "float_probe.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/op_table.hpp"

namespace heddle::detail::inline conformance {
namespace {

constexpr double kUlp = 0x1p-23;
constexpr double kLeastNormal = 0x1p-126;
constexpr double kLargest = std::numeric_limits<float>::max();

struct Bounded {
  double value;
  double error = 0;
};

Bounded within(double ulps, double value) { return {value, ulps * kUlp * std::abs(value)}; }
Bounded logarithm(double value) { return {value, std::max(within(3, value).error, 0x1p-21)}; }

/// In double, and with no code of the interpreter's.
Bounded promised(Opcode op, double a, double b, double c) {
  switch (op) {
    case Opcode::add: return within(1, a + b);
    case Opcode::sub: return within(1, a - b);
    case Opcode::mul: return within(1, a * b);
    case Opcode::div: return within(2.5, a / b);
    case Opcode::fma: {
      const double product_error = within(1, a * b).error + kLeastNormal;
      return {a * b + c, product_error + within(1, std::abs(a * b + c) + product_error).error};
    }
    case Opcode::neg: return {-a};
    case Opcode::abs: return {std::abs(a)};
    case Opcode::min: return {std::fmin(a, b)};
    case Opcode::max: return {std::fmax(a, b)};
    case Opcode::sqrt: return within(5, std::sqrt(a));
    case Opcode::rsqrt: return within(2, 1 / std::sqrt(a));
    case Opcode::exp: return within(3 + 2 * std::min(std::abs(a), 200.0), std::exp(a));
    case Opcode::exp2: return within(3 + 2 * std::min(std::abs(a), 200.0), std::exp2(a));
    case Opcode::log: return logarithm(std::log(a));
    case Opcode::log2: return logarithm(std::log2(a));
    case Opcode::tanh: return within(12, std::tanh(a));
    case Opcode::erf: return within(16, std::erf(a));
    case Opcode::sin: return {std::sin(a), 0x1p-11};
    case Opcode::cos: return {std::cos(a), 0x1p-11};
    case Opcode::floor: return {std::floor(a)};
    case Opcode::ceil: return {std::ceil(a)};
    case Opcode::trunc: return {std::trunc(a)};
    case Opcode::round: return {std::nearbyint(a)};
    case Opcode::eq: return {double(a == b)};
    case Opcode::ne: return {double(a != b)};
    case Opcode::lt: return {double(a < b)};
    default: return {double(a <= b)};
  }
}

bool allows(const Bounded& bound, double actual) {
  if (std::isnan(bound.value) || std::isnan(actual))
    return std::isnan(bound.value) && std::isnan(actual);
  if (std::isinf(bound.value)) return actual == bound.value;
  if (std::isinf(actual))
    return actual * bound.value > 0 && std::abs(bound.value) + bound.error > kLargest;
  if (actual == 0 && std::abs(bound.value) - bound.error < kLeastNormal) return true;
  // A subnormal's own last place is wider than an ulp of its value.
  return std::abs(actual - bound.value) <= bound.error ||
         (bound.error > 0 && std::abs(bound.value) < kLeastNormal &&
          std::abs(actual - bound.value) <= bound.error / std::abs(bound.value) * kLeastNormal);
}

/// Whether docs/ir.md says nothing of these operands on this target.
bool is_open(Opcode op, const std::array<double, 3>& in, const Target& target) {
  const auto is_special = [](double value) { return !(std::abs(value) <= kLargest); };
  // Fused, it does not overflow.
  if (op == Opcode::fma && std::isfinite(in[0] * in[1]) && is_special(in[0] * in[1])) return true;
  return !target.f32_keeps_specials && (std::ranges::any_of(in, is_special) ||
                                        is_special(promised(op, in[0], in[1], in[2]).value));
}

}  // namespace

std::string judge_probe(std::span<const uint32_t, kProbeWords> words, const Target& target) {
  const Opcode op = kProbedOps.at(words[0]);
  const auto real = [&](size_t index) { return std::bit_cast<float>(words[index]); };
  // Each subnormal operand may count as zero.
  for (uint32_t flushed = 0; flushed < 8; ++flushed) {
    std::array<double, 3> in = {real(1), real(2), real(3)};
    for (size_t i = 0; i < in.size(); ++i) {
      if ((flushed >> i & 1) != 0 && std::abs(in[i]) < kLeastNormal) in[i] *= 0;
    }
    if (is_open(op, in, target) || allows(promised(op, in[0], in[1], in[2]), real(4))) return {};
  }
  std::string operands;
  for (size_t i = 1; i <= info(op).arity; ++i)
    operands += fmt::format("{}{}", i == 1 ? "" : ", ", real(i));
  const Bounded bound = promised(op, real(1), real(2), real(3));
  return fmt::format("{}({}) is {}, and should be {} within {:.3g}", info(op).name, operands,
                     real(4), bound.value, bound.error);
}

}  // namespace heddle::detail::inline conformance
