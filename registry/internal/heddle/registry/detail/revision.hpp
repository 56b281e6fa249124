// A schedule that won for one build of an op library has not been proved for another. So a loaded
// op's `schedules` carry a digest of its library, which becomes part of its tuning keys.
#pragma once

#include <string>

#include "heddle/registry/op.hpp"

namespace heddle::detail::inline registry {

/// Does nothing for an op with no `schedules`, which is never tuned.
void set_revision(OpEntry& op, const std::string& revision);
/// Empty if it has none.
std::string revision_of(const OpEntry& op);

}  // namespace heddle::detail::inline registry
