#include "legalise/quirks/quirks.hpp"

#include "legalise/passes.hpp"

namespace heddle::detail::inline codegen {

void mend_quirks(LegalProgram& legal) {
  const Target& target = legal.target;
  if (target.api != Api::vulkan) return;
  // A target that promises nothing of NaN, as `portable` does, may stand for any driver.
  const bool may_be_software = target.cpu_class || !target.f32_keeps_specials;
  mend_floats(legal, {.lavapipe = may_be_software && !target.name.starts_with("SwiftShader"),
                      .swiftshader = may_be_software && !target.name.starts_with("llvmpipe")});
  if (target.cpu_class && target.device_addresses) guard_idle_loads(legal);
}

}  // namespace heddle::detail::inline codegen
