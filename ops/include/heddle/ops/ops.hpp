// The built-in ops.
#pragma once

#include "heddle/registry/op.hpp"

namespace heddle {

/// A registry that holds heddle's own ops, ready for more. docs/ops.md describes them.
Registry builtin_ops();

}  // namespace heddle
