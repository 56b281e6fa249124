// GGUF's tq1_0: five digits of base 3 in a byte, as a fraction of 256, and an f16 scale.
#include <array>

#include "formats/builtin.hpp"
#include "formats/gguf_layout.hpp"

namespace heddle::detail::inline tensor {
namespace {

constexpr uint32_t kTrits = 256, kScaleByte = 52;

/// From `value` on, `span` neighbours take a byte each. The next `span` are those bytes' next
/// digit.
struct Stretch {
  uint32_t value, byte, span, digits;
};
constexpr std::array<Stretch, 3> kStretches = {{{0, 0, 32, 5}, {160, 32, 16, 5}, {240, 48, 4, 4}}};

class Trits final : public gguf::Blocks {
 public:
  Trits() : Blocks("tq1_0", kTrits, kScaleByte + 2) {}

  uint32_t longest_run() const override { return 32; }
  std::optional<Encoding> encoding() const override {
    return Encoding{.bits = 2, .group = kTrits, .scale = Encoding::Scale::float16};
  }

  Codes load(std::span<const PlaneMemory> planes, const Coords& coords,
             uint32_t count) const override {
    const EncodedRun parts = load_encoded(planes, coords, count);
    Codes run{{}, widened_scale(Encoding::Scale::float16, parts.scale)};
    for (const Expr& code : parts.codes) run.codes.push_back(signed_field(code, 0, 2));
    return run;
  }

  EncodedRun load_encoded(std::span<const PlaneMemory> planes, const Coords& coords,
                          uint32_t count) const override {
    const Memory memory = planes[0].memory;
    const Expr block = block_at(planes[0], coords);
    EncodedRun run{.scale = bits_of(memory.load_bytes(u16, block + kScaleByte, 2))};
    // Four neighbours always share a word, and a digit's place.
    for (uint32_t i = 0; i < count; i += 4) {
      const Expr at = coords.back() % kTrits + i;
      Expr byte = at % 32;
      Expr digit = at / 32;
      for (const Stretch& later : std::span(kStretches).last(2)) {
        byte = select(at < later.value, byte, at % later.span + later.byte);
        digit = select(at < later.value, digit, (at - later.value) / later.span);
      }
      const Expr power = select(digit == 4, 81, 0x1b090301U >> (digit % 4 * 8) & 0xff);
      const Expr word =
          memory.load_bytes(u32, block + byte / 4 * 4, 2) >> (count < 4 ? byte % 4 * 8 : 0);
      for (uint32_t j = 0; j < std::min(count, 4U); ++j)
        run.codes.push_back(((((word >> (8 * j)) * power & 0xff) * 3 >> 8) + 3) & 3);
    }
    return run;
  }

 private:
  void decode_one(std::span<const std::byte> block, std::span<float> values) const override {
    const auto scale = float(Bytes(block.subspan(kScaleByte), nullptr).at(f16, 0));
    for (const auto& [value, byte, span, digits] : kStretches) {
      for (uint32_t i = 0; i < span; ++i) {
        int rest = std::to_integer<int>(block[byte + i]);
        for (uint32_t digit = 0; digit < digits; ++digit, rest = rest * 3 % 256)
          values[value + digit * span + i] = float((rest * 3 >> 8) - 1) * scale;
      }
    }
  }

  void encode_one(std::span<const float> values, std::span<std::byte> block) const override {
    const gguf::Block numbers = gguf::largest_is_1(values);
    for (const auto& [value, byte, span, digits] : kStretches) {
      for (uint32_t i = 0; i < span; ++i) {
        int number = 0;
        for (uint32_t digit = 0; digit < 5; ++digit)
          number = number * 3 + (digit < digits ? numbers.codes[value + digit * span + i] : 0);
        block[byte + i] = std::byte((number * 256 + 242) / 243);
      }
    }
    block[kScaleByte] = std::byte(to_bits(f16, numbers.d));
    block[kScaleByte + 1] = std::byte(to_bits(f16, numbers.d) >> 8);
  }
};

}  // namespace

std::shared_ptr<const Format> tq1_0_format() { return std::make_shared<Trits>(); }

}  // namespace heddle::detail::inline tensor
