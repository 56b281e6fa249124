// The halves of `mend_quirks`. Each leaves a program alone on a target that cannot have its quirks.
#pragma once

#include "heddle/codegen/codegen.hpp"

namespace heddle::detail::inline codegen {

/// Gives the IR's result where a driver's own float operation does not.
void mend_floats(LegalProgram& legal);
/// Keeps lavapipe from loading outside a buffer in code that no lane runs.
void guard_idle_loads(LegalProgram& legal);

}  // namespace heddle::detail::inline codegen
