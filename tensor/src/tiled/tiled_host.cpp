// Decoding a tiled format on the host. It walks through each unit's bits in order.
#include <cmath>
#include <cstring>

#include "formats/builtin.hpp"
#include "tiled/tiled_format.hpp"

namespace heddle::detail::inline tensor {
namespace {

using UnitNumbers = std::array<std::array<uint32_t, kUnitDepth>, kUnitRows>;

uint32_t bits_at(std::span<const uint32_t> words, size_t first, uint32_t count) {
  return words[first / 32] >> first % 32 & ~0U >> (32 - count);
}

/// Adds what one word holds: some bits of a lane's pairs, from the `pair`-th on.
void read_pairs(const UnitLayout& layout, const CodeBits& held, uint32_t word, uint32_t lane,
                uint32_t pair, UnitNumbers& codes) {
  for (uint32_t within = 0; within < layout.cell; within += held.bits) {
    for (uint32_t slot = 0; slot < layout.pairs_a_word(); ++slot, ++pair) {
      for (const uint32_t half : {0, 1}) {
        codes[lane / 4 + pair % 2 * 8][pair / 2 * 8 + lane % 4 * 2 + half] |=
            bits_at({&word, 1}, layout.cell_bit(slot, half) + within, held.bits) << held.below;
      }
    }
  }
}

UnitNumbers read_codes(const UnitLayout& layout, std::span<const uint32_t> unit) {
  UnitNumbers codes{};
  for (const CodeBits& held : layout.codes) {
    uint32_t next = held.first;
    for (uint32_t start = 0; start < held.lane_words(); start += held.turn()) {
      for (uint32_t lane = 0; lane < kUnitLanes; ++lane) {
        for (uint32_t own = start; own < start + held.turn(); ++own)
          read_pairs(layout, held, unit[next++], lane, own * 16 / held.bits, codes);
      }
    }
  }
  return codes;
}

float level_of(const Encoding& encoding, uint32_t code) {
  if (encoding.code == Encoding::Code::table) return encoding.levels[code];
  if (!has_integer_codes(encoding)) return float_value(float_type(encoding), code);
  const bool is_negative =
      encoding.code == Encoding::Code::signed_integer && code >> (encoding.bits - 1) != 0;
  return float(code) - float(is_negative ? 1 << encoding.bits : 0);
}

/// Decodes as much of one row of a unit as `values` has room for.
void decode_row(const UnitLayout& layout, std::span<const uint32_t> unit, uint32_t row,
                std::span<const float> levels, const UnitNumbers& codes, std::span<float> values) {
  const uint32_t group = layout.group();
  for (size_t first = 0; first < values.size(); first += group) {
    const auto read = [&](const UnitPart& part) {
      const size_t index = (row % 8 * part.spans() + first / part.span) * 2 + row / 8;
      return part.bits == 0 ? 0 : bits_at(unit.subspan(part.first), index * part.bits, part.bits);
    };
    const auto times = [&](float value, const UnitPart& part) {
      if (part.bits == 0) return value;
      return value * (layout.encoding.has_float_multipliers
                          ? scale_from_bits(Encoding::Scale::ue4m3, read(part))
                          : float(int8_t(read(part))));
    };
    const float scale =
        times(scale_from_bits(layout.encoding.scale, read(layout.scale)), layout.multiplier);
    const float offset = times(scale_from_bits(layout.encoding.scale, read(layout.offset)),
                               layout.offset_multiplier);
    const auto zero = float(read(layout.zero));
    for (size_t col = first; col < std::min(first + group, values.size()); ++col) {
      values[col] = (levels[codes[row][col]] - zero) * scale;
      if (layout.encoding.has_offset) values[col] += offset;
    }
  }
}

}  // namespace

std::vector<float> TiledFormat::decode(const HostTensor& tensor) const {
  std::vector<float> levels;
  for (uint32_t code = 0; code < 1U << layout_.encoding.bits; ++code)
    levels.push_back(level_of(layout_.encoding, code));
  const auto rows = size_t(tensor.type().dim(-2).size);
  const auto cols = size_t(tensor.type().dim(-1).size);
  std::vector<float> values(tensor.type().count());
  std::vector<uint32_t> unit(layout_.words);
  const std::byte* next = tensor.planes()[0].span().data();
  for (size_t top = 0, height = 0; top * cols < values.size(); top += height) {
    height = std::min<size_t>(kUnitRows, rows - top % rows);
    for (size_t left = 0; left < cols; left += kUnitDepth, next += 4 * unit.size()) {
      std::memcpy(unit.data(), next, 4 * unit.size());
      const UnitNumbers codes = read_codes(layout_, unit);
      for (uint32_t row = 0; row < height; ++row) {
        decode_row(layout_, unit, row, levels, codes,
                   std::span(values).subspan((top + row) * cols + left,
                                             std::min<size_t>(kUnitDepth, cols - left)));
      }
    }
  }
  return values;
}

}  // namespace heddle::detail::inline tensor
