// The parts of `mend_quirks`, which alone knows what driver a target may stand for.
#pragma once

#include "heddle/codegen/codegen.hpp"

namespace heddle::detail::inline codegen {

struct Drivers {
  bool lavapipe = false, swiftshader = false;
};

/// Gives the IR's result where a driver's own float operation does not.
void mend_floats(LegalProgram& legal, Drivers possible);
/// Keeps lavapipe from loading outside a buffer in code that no lane runs.
void guard_idle_loads(LegalProgram& legal);

}  // namespace heddle::detail::inline codegen
