#pragma once

#include "heddle/tensor/tensor_type.hpp"
#include "random.hpp"

namespace heddle::detail::inline conformance {

/// Any `VALUE/LEVEL/SCALE/STORE`. It may be packed along either of the last two axes.
Element random_scheme(Random& random);
/// A scheme, a layer's format, or one of `formats`.
Element random_format(Random& random, const Formats& formats);

}  // namespace heddle::detail::inline conformance
