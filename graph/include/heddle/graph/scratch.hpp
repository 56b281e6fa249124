// Scratch: the memory that a call needs besides its operands. A graph's temporaries are part of it.
#pragma once

#include <cstdint>

namespace heddle {

enum class ScratchOwner : uint8_t {
  /// It is allocated as it is needed, or at once if every size has a bound. Calls that bring none
  /// share it, so they must not run at the same time.
  heddle,
  /// None is ever allocated, and a call that needs some must bring it.
  caller,
};

/// The caller's scratch starts at a multiple of this. Its contents need not be set or kept.
inline constexpr uint64_t kScratchAlignment = 256;

}  // namespace heddle
