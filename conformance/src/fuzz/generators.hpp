// Random formats, op cases and graphs.
#pragma once

#include "random.hpp"
#include "sample.hpp"

namespace heddle::detail::inline conformance {

/// Any `VALUE/LEVEL/SCALE/STORE`. It may be packed along either of the last two axes.
Element random_scheme(Random& random);
/// A scheme, a layer's format, or one of `formats`.
Element random_format(Random& random, const Formats& formats);

/// One of the op's cases after random changes, each of which the op accepts. It knows nothing of
/// any one op, so it serves users' own.
Sample vary_a_case(const Registry& registry, const OpEntry& op, Random& random);

/// A few of the built-in ops, often in the patterns that passes look for. Its values stay finite,
/// as attention asks of its keys. It is `unsupported` if the registry lacks those ops.
Sample generate_graph(const Registry& registry, Random& random);

}  // namespace heddle::detail::inline conformance
