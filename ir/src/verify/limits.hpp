#pragma once

#include "heddle/ir/program.hpp"

namespace heddle::detail::inline ir {

/// How many elements of a value each lane holds.
uint64_t lane_elements(const Spread& spread, Type type);

/// Fails if one of the program's lists is too long. It takes constant time, so a program is refused
/// while it grows.
void check_counts(const Program& program);
/// Fails if an invocation would hold too much. The rest of the program has been verified.
void check_storage(const Program& program);

}  // namespace heddle::detail::inline ir
