#pragma once

#include <cstdint>

namespace heddle::detail::inline graph {

/// The version that a graph's file may state in a first line, `heddle 1`. With no such line it
/// is 1.
inline constexpr uint32_t kGraphTextVersion = 1;

}  // namespace heddle::detail::inline graph
