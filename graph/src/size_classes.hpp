#pragma once

#include <array>
#include <cstdint>

#include "heddle/registry/op.hpp"

namespace heddle::detail::inline graph {

/// A class only steers the choice of schedule. Its kernels are right for any size.
inline constexpr std::array<int64_t, 5> kSizeClasses = {1, 4, 16, 256, 4096};

/// That of the name's value in `sizes`, or else of its bound.
int64_t size_class(const Dim& dim, const Named<int64_t>& sizes);

}  // namespace heddle::detail::inline graph
