#include "legalise/quirks/quirks.hpp"

#include "legalise/passes.hpp"

namespace heddle::detail::inline codegen {

void mend_quirks(LegalProgram& legal) {
  if (legal.target.api != Api::vulkan) return;
  mend_floats(legal);
  guard_idle_loads(legal);
}

}  // namespace heddle::detail::inline codegen
