// What a format's values are made of, apart from where their bits lie. From this heddle derives a
// layout that suits matrix units, and the code that decodes it.
#pragma once

#include <cstdint>
#include <vector>

#include "heddle/ir/type.hpp"

namespace heddle {

/// value = (level − zero) · scale · multiplier + offset · offset multiplier, of which a format has
/// only some parts.
struct Encoding {
  /// What a code's bits stand for.
  enum class Code : uint8_t { unsigned_integer, signed_integer, e4m3, e5m2, e2m1, table };
  /// The last three are GGUF's. Two are never NaN, and are half of `ue8m0` and of `ue4m3`.
  enum class Scale : uint8_t {
    none,
    float32,
    float16,
    bfloat16,
    ue8m0,
    ue4m3,
    e8m0,
    half_ue4m3,
    eighth_float16
  };

  Code code = Code::signed_integer;
  uint32_t bits = 4;
  std::vector<int8_t> levels = {};  ///< Of a table.
  /// So many neighbours in a row share all their other parts. 0: the whole row does.
  uint32_t group = 0;
  Scale scale = Scale::none;
  /// If not 0, so many share their scale and offset, and each group has multipliers: an i8 for the
  /// scale, and if there is an offset an i8 for that.
  uint32_t block = 0;
  bool has_zero = false;    ///< A u8.
  bool has_offset = false;  ///< Of the scale's type.
  /// The zero and the multipliers are all from 0 to 15, so they take half the room.
  bool has_nibbles = false;
  bool has_float_multipliers = false;  ///< They are `ue4m3`s.

  friend bool operator==(const Encoding&, const Encoding&) = default;
};

}  // namespace heddle
