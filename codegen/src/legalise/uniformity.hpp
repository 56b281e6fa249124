#pragma once

#include <vector>

#include "heddle/ir/program.hpp"

namespace heddle::detail::inline codegen {

/// For each node, whether all of a workgroup certainly reaches it together. There are no fragments.
std::vector<bool> reached_by_all(const Program& program);

}  // namespace heddle::detail::inline codegen
