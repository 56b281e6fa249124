#pragma once

#include <functional>

#include "heddle/codegen/codegen.hpp"

namespace heddle::detail::inline codegen {

/// Turning it off shows whether a fault is the simplifier's, or one that it usually hides.
enum class Simplifier : uint8_t { on, off };

/// Is shown the program after each pass.
using PassObserver = std::function<void(std::string_view pass, const Program& program)>;

LegalProgram legalise(const Program& program, const Target& target, Simplifier simplifier,
                      const PassObserver& observer = {});

}  // namespace heddle::detail::inline codegen
