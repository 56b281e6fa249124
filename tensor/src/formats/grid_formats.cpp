// The formats on grids. docs/formats.md draws them.
#include <bit>

#include "formats/builtin.hpp"
#include "formats/gguf_layout.hpp"
#include "formats/grid_layout.hpp"

namespace heddle::detail::inline tensor {
namespace grid {
namespace {

#include "formats/grid_points.inc"

constexpr std::array<int8_t, 8> kIq1Levels = {-7, 1, 9, 0, -9, -1, 7, 0};
constexpr std::array<int8_t, 8> kIq2Levels = {8, 25, 43, 0, -8, -25, -43, 0};
constexpr std::array<int8_t, 16> kIq3XxsLevels = {8,  24,  40,  56,  72,  88,  104,  124,
                                                  -8, -24, -40, -56, -72, -88, -104, -124};
constexpr std::array<int8_t, 16> kIq3SLevels = {8,  24,  40,  56,  72,  88,  104,  120,
                                                -8, -24, -40, -56, -72, -88, -104, -120};

constexpr Grid kIq1{8, 2, kIq1SPoints, kIq1Levels};
constexpr Grid kIq2Xxs{8, 2, kIq2XxsPoints, kIq2Levels};
constexpr Grid kIq2Xs{8, 2, kIq2XsPoints, kIq2Levels};
constexpr Grid kIq2S{8, 2, kIq2SPoints, kIq2Levels};
constexpr Grid kIq3Xxs{4, 3, kIq3XxsPoints, kIq3XxsLevels};
constexpr Grid kIq3S{4, 3, kIq3SPoints, kIq3SLevels};

// clang-format off
constexpr std::array<Layout, 7> kGridLayouts = {{
    {.name = "iq1_s", .bytes = 50, .grid = kIq1, .low = {2, 4, 8, 4}, .high = {34, 2, 3, 4},
     .signs = {34, 2, 1, 4, 15, 2, 0}, .scales = {34, 2, 3, 1, 12}},
    {.name = "iq1_m", .bytes = 56, .grid = kIq1, .low = {0, 4, 8, 4},
     .high = {32, 2, 3, 4, 0, 2, 4}, .signs = {32, 2, 1, 4, 3, 2, 4}, .scales = {48, 2, 3, 4},
     .group = 16, .d = {48, 2, 4, 1, 12}},
    {.name = "iq2_xxs", .bytes = 66, .grid = kIq2Xxs, .low = {2, 4, 8, 4, 0, 8},
     .signs = {6, 4, 7, 4, 0, 8}, .scales = {6, 4, 4, 1, 28, 8}},
    {.name = "iq2_xs", .bytes = 74, .grid = kIq2Xs, .low = {2, 4, 9, 2, 0, 4, 16},
     .signs = {2, 4, 7, 2, 9, 4, 16}, .scales = {66, 1, 4, 2}, .group = 16},
    {.name = "iq2_s", .bytes = 82, .grid = kIq2S, .low = {2, 4, 8, 4}, .high = {66, 1, 2, 4},
     .signs = {34, 4, 8, 4}, .scales = {74, 1, 4, 2}, .group = 16},
    {.name = "iq3_xxs", .bytes = 98, .grid = kIq3Xxs, .low = {2, 4, 8, 4},
     .signs = {66, 4, 7, 4}, .scales = {66, 4, 4, 1, 28}},
    {.name = "iq3_s", .bytes = 110, .grid = kIq3S, .low = {2, 4, 8, 4}, .high = {66, 1, 1, 8},
     .signs = {74, 4, 8, 4}, .scales = {106, 1, 4, 2}},
}};
// clang-format on

/// Calls `visit` with each bit of a number, and that bit's place in the block.
template <class Visit>
void for_each_bit(const Numbers& numbers, uint32_t index, Visit visit) {
  const uint32_t first = 8 * (numbers.byte + index / numbers.count * numbers.pitch) +
                         numbers.first_bit + index % numbers.count * numbers.step;
  for (uint32_t bit = 0; bit < numbers.bits; ++bit) visit(bit, first + bit);
}

uint32_t read(const Numbers& numbers, std::span<const std::byte> block, uint32_t index) {
  uint32_t number = 0;
  for_each_bit(numbers, index, [&](uint32_t bit, uint32_t at) {
    number |= (std::to_integer<uint32_t>(block[at / 8]) >> at % 8 & 1) << bit;
  });
  return number;
}

void write(const Numbers& numbers, std::span<std::byte> block, uint32_t index, uint32_t number) {
  for_each_bit(numbers, index, [&](uint32_t bit, uint32_t at) {
    block[at / 8] |= std::byte((number >> bit & 1) << at % 8);
  });
}

class GridFormat final : public gguf::Blocks {
 public:
  explicit GridFormat(const Layout& layout)
      : Blocks(layout.name, kValues, layout.bytes), layout_(layout), grid_(layout.grid) {}

  uint32_t longest_run() const override { return layout_.group; }
  std::optional<Encoding> encoding() const override {
    return Encoding{.code = Encoding::Code::table,
                    .bits = grid_.digit_bits + 1,
                    .levels = {grid_.levels.begin(), grid_.levels.end()},
                    .group = layout_.group,
                    .scale = Encoding::Scale::eighth_float16,
                    .block = kValues};
  }

  Codes load(std::span<const PlaneMemory> planes, const Coords& coords,
             uint32_t count) const override {
    const EncodedRun parts = load_encoded(planes, coords, count);
    const Memory levels = planes[0].memory.builder().table(
        "levels", i8, std::vector<double>(grid_.levels.begin(), grid_.levels.end()));
    Codes run{
        {},
        widened_scale(Encoding::Scale::eighth_float16, parts.scale) * cast(f32, parts.multiplier)};
    for (const Expr& code : parts.codes) run.codes.push_back(cast(i32, levels.load(code)));
    return run;
  }

  EncodedRun load_encoded(std::span<const PlaneMemory> planes, const Coords& coords,
                          uint32_t count) const override {
    const Memory memory = planes[0].memory;
    const Expr block = block_at(planes[0], coords);
    const Expr first = coords.back() % kValues;
    const Expr zero = memory.builder().constant(u32, 0);
    // As runs are aligned, the `later` numbers of a run are found by constants from its first.
    const auto number = [&](const Numbers& numbers, Expr index, uint32_t later) {
      if (numbers.bits == 0) return zero;
      const Expr byte = index / numbers.count * numbers.pitch +
                        (numbers.byte + later / numbers.count * numbers.pitch);
      const Scalar type = numbers.size == 1 ? u8 : numbers.size == 2 ? u16 : u32;
      const Expr word =
          cast(u32, memory.load_bytes(type, block + byte, std::min(numbers.size, 2U)));
      return word >> index % numbers.count * numbers.step >>
                 (numbers.first_bit + later % numbers.count * numbers.step) &
             ((1U << numbers.bits) - 1);
    };
    EncodedRun run{.scale = zero,
                   .multiplier = number(layout_.scales, first / layout_.group, 0) * 2 + 1};
    for (uint32_t i = 0; i < 16 / layout_.d.bits; ++i)
      run.scale = run.scale | number(layout_.d, zero, i) << i * layout_.d.bits;

    const Memory points = memory.builder().table(
        "grid", u32, std::vector<double>(grid_.points.begin(), grid_.points.end()));
    const uint32_t length = grid_.length;
    const uint32_t bits = grid_.digit_bits;
    for (uint32_t i = 0; i < count; i += length) {
      Expr point =
          points.load(number(layout_.low, first / length, i / length) |
                      number(layout_.high, first / length, i / length) << layout_.low.bits);
      Expr signs = number(layout_.signs, first / 8, i / 8);
      if (layout_.signs.bits == 7) signs = signs | popcount(signs) << 7;
      if (layout_.signs.bits == 1) signs = signs * 0xff;
      if (count < length) point = point >> first % length * bits;
      if (count < 8) signs = signs >> first % 8;
      for (uint32_t j = 0; j < std::min(length, count); ++j)
        run.codes.push_back((point >> j * bits & ((1U << bits) - 1)) | (signs >> (i + j) % 8 & 1)
                                                                           << bits);
    }
    return run;
  }

 private:
  void decode_one(std::span<const std::byte> block, std::span<float> values) const override {
    uint32_t d = 0;
    for (uint32_t i = 0; i < 16 / layout_.d.bits; ++i)
      d |= read(layout_.d, block, i) << i * layout_.d.bits;
    for (uint32_t at = 0; at < kValues; at += grid_.length) {
      const float scale = float(from_bits(f16, d)) *
                          float(2 * read(layout_.scales, block, at / layout_.group) + 1) / 8;
      const uint32_t index = at / grid_.length;
      uint32_t point = grid_.points[read(layout_.low, block, index) +
                                    (read(layout_.high, block, index) << layout_.low.bits)];
      uint32_t signs = read(layout_.signs, block, at / 8);
      if (layout_.signs.bits == 7 && std::popcount(signs) % 2 != 0) signs += 128;
      for (uint32_t i = at; i < at + grid_.length; ++i, point >>= grid_.digit_bits) {
        const uint32_t sign = layout_.signs.bits == 1 ? signs : signs >> i % 8 & 1;
        const size_t digits = grid_.levels.size() / 2;
        values[i] = scale * float(grid_.levels[sign * digits + point % digits]);
      }
    }
  }

  void encode_one(std::span<const float> values, std::span<std::byte> block) const override {
    const Block found = search_block(layout_, values);
    for (uint32_t i = 0; i < 16 / layout_.d.bits; ++i)
      write(layout_.d, block, i, to_bits(f16, found.d) >> i * layout_.d.bits);
    for (uint32_t i = 0; i < kValues / grid_.length; ++i) {
      write(layout_.low, block, i, found.points[i]);
      write(layout_.high, block, i, found.points[i] >> layout_.low.bits);
    }
    for (uint32_t i = 0; i < kValues / 8; ++i) write(layout_.signs, block, i, found.signs[i]);
    for (uint32_t i = 0; i < kValues / layout_.group; ++i)
      write(layout_.scales, block, i, found.scales[i]);
  }

  const Layout& layout_;
  const Grid& grid_;
};

}  // namespace
}  // namespace grid

std::vector<std::shared_ptr<const Format>> grid_formats() {
  std::vector<std::shared_ptr<const Format>> all;
  for (const grid::Layout& layout : grid::kGridLayouts)
    all.push_back(std::make_shared<grid::GridFormat>(layout));
  return all;
}

}  // namespace heddle::detail::inline tensor
