#pragma once

#include <cstdint>

#include "heddle/ir/program.hpp"

namespace heddle::detail::inline ir {

/// A 32-bit integer as bits of an earlier one, seen through constant shifts and masks.
struct Field {
  Id word = kNoId;
  int32_t shift = 0;    ///< Bit i comes from the word's bit i + shift,
  uint32_t kept = ~0U;  ///< if it is one of these.
  uint32_t zeros = 0;
  uint32_t signs = 0;  ///< These repeat the highest kept bit. Of any others nothing is known.
};

/// At worst, the value is all of itself.
Field field_of(const Program& program, Id value);

}  // namespace heddle::detail::inline ir
