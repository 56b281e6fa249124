#pragma once

#include "random.hpp"
#include "sample.hpp"

namespace heddle::detail::inline conformance {

/// A few of the built-in ops, often in the patterns that passes look for. Its values stay finite,
/// as attention asks of its keys. It is `unsupported` if the registry lacks those ops.
Sample generate_graph(const Registry& registry, Random& random);

}  // namespace heddle::detail::inline conformance
