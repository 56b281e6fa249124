// GGUF's IQ1, IQ2 and IQ3 formats store four or eight neighbours as the index of a point in a grid.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

namespace heddle::detail::inline tensor::grid {

inline constexpr uint32_t kValues = 256;

/// A list of numbers of `bits` bits. Each `count` of them share a word of `size` bytes, where they
/// lie `step` bits apart from `first_bit` on. The words lie `pitch` bytes apart from `byte` on.
struct Numbers {
  uint32_t byte = 0, size = 1, bits = 0, count = 1;
  uint32_t first_bit = 0, pitch = size, step = bits;
};

struct Grid {
  uint32_t length;      ///< Of a point.
  uint32_t digit_bits;  ///< Of each coordinate, from the lowest bits.
  std::span<const uint16_t> points;
  /// What each digit stands for, and then what it stands for with its sign set.
  std::span<const int8_t> levels;
};

/// value = d / 8 · (2 · scale + 1) · level.
struct Layout {
  std::string_view name;
  uint32_t bytes;
  const Grid& grid;
  Numbers low, high = {};  ///< The bits of each point's index.
  /// Of each eight values: 8 bits, or 7 with an even number set among all eight, or 1 for them all.
  Numbers signs;
  Numbers scales;
  uint32_t group = 32;     ///< How many values share a scale.
  Numbers d = {0, 2, 16};  ///< The parts of an f16, from its lowest.
};

/// A block's numbers on the host.
struct Block {
  float d = 0;
  std::array<uint32_t, 64> points{};
  std::array<uint32_t, 32> signs{};  ///< All eight bits.
  std::array<uint32_t, 16> scales{};
};

Block search_block(const Layout& layout, std::span<const float> values);

}  // namespace heddle::detail::inline tensor::grid
