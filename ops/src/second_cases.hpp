#pragma once

#include "heddle/registry/op.hpp"

namespace heddle::detail::inline ops {

/// Adds cases that run the kernels of the op's own again, on other data or at other sizes.
OpEntry with_second_cases(OpEntry op);

}  // namespace heddle::detail::inline ops
