#pragma once

#include "heddle/codegen/codegen.hpp"

namespace heddle::detail {

/// Turning it off shows whether a fault is the simplifier's, or one that it usually hides.
enum class Simplifier : uint8_t { on, off };

LegalProgram legalise(const Program& program, const Target& target, Simplifier simplifier);

}  // namespace heddle::detail
