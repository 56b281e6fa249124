#pragma once

#include <array>
#include <cstdint>

namespace heddle::detail {

/// A class only steers the choice of schedule. Its kernels are right for any size.
inline constexpr std::array<int64_t, 5> kSizeClasses = {1, 4, 16, 256, 4096};

}  // namespace heddle::detail
