#pragma once

#include "random.hpp"
#include "sample.hpp"

namespace heddle::detail::inline conformance {

/// One of the op's cases after random changes, each of which the op accepts. It knows nothing of
/// any one op, so it serves users' own.
Sample vary_a_case(const Registry& registry, const OpEntry& op, Random& random);

}  // namespace heddle::detail::inline conformance
