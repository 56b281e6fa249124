// The built-in ops.
#pragma once

#include "heddle/registry/op.hpp"

namespace heddle {

/// A registry that holds heddle's own ops, ready for more. docs/ops.md describes them.
Registry builtin_ops();
/// The same ops without their references and cases, for an engine that only runs them. This and
/// the loops need only the library `heddle::kernels`.
Registry builtin_kernels();

}  // namespace heddle
