#pragma once

#include <array>
#include <string>
#include <string_view>

#include "subject.hpp"

namespace heddle::mutation {

enum class Verdict : uint8_t {
  caught,  ///< Conformance fails it.
  missed,  ///< Conformance passes it, and would fail it on a probe that the op itself passes.
  /// Probes change its bits, but only within the op's bounds, or where the op promises nothing.
  tolerated,
  same_bits,     ///< Every probe gives the bits that the op does, with no fault.
  same_program,  ///< It simplifies to the same program.
  invalid,       ///< The verifier refuses it.
  endless,       ///< Conformance was stopped at 20 times the op's own time, so it gave no verdict.
};
inline constexpr std::array<std::string_view, 7> kVerdictNames = {
    "caught", "missed", "tolerated", "same bits", "same program", "invalid", "endless"};

struct Judgement {
  Verdict verdict;
  std::string evidence;
};

/// Runs conformance with `mutant` in place of one of the subject's kernels, and then, if that
/// passes, the probes. It works in a child process, which can be stopped. It fails if the op does.
Judgement judge(const Subject& subject, const Program& kernel, const Program& mutant);

}  // namespace heddle::mutation
