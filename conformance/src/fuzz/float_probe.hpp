// One float operation as a device did it, judged by the bounds in docs/ir.md.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>

#include "heddle/ir/program.hpp"
#include "heddle/ir/target.hpp"

namespace heddle::detail::inline conformance {

/// Saved programs hold places in this list, so it only ever grows at its end.
inline constexpr std::array kProbedOps = {
    Opcode::add,  Opcode::sub,   Opcode::mul,  Opcode::div,   Opcode::fma,   Opcode::neg,
    Opcode::abs,  Opcode::min,   Opcode::max,  Opcode::sqrt,  Opcode::rsqrt, Opcode::exp,
    Opcode::exp2, Opcode::log,   Opcode::log2, Opcode::tanh,  Opcode::erf,   Opcode::sin,
    Opcode::cos,  Opcode::floor, Opcode::ceil, Opcode::trunc, Opcode::round, Opcode::eq,
    Opcode::ne,   Opcode::lt,    Opcode::le};

/// The place in `kProbedOps`, three operands and the result.
inline constexpr uint32_t kProbeWords = 5;

/// How the result breaks its bound, or nothing.
std::string judge_probe(std::span<const uint32_t, kProbeWords> words, const Target& target);

}  // namespace heddle::detail::inline conformance
