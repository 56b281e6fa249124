// Reads GGUF's blocks in a kernel.
#include "formats/builtin.hpp"
#include "formats/gguf_layout.hpp"

namespace heddle::detail::inline tensor::gguf {
namespace {

using Sign = Numbers::Sign;

constexpr uint32_t kEachByte = 0x01010101;

/// How many bits after a field's first number its `index`-th lies, as bytes and bits.
template <class Index>
std::pair<Index, Index> distance(const Field& field, Index index) {
  const uint32_t per_byte = 8 / field.bits;
  return {index / (field.span * per_byte) * field.span + index % field.span,
          index / field.span % per_byte * field.bits};
}

/// The words that hold a field of a run. As runs are aligned, each lies as the first run does.
class FieldRun {
 public:
  /// The field starts `skipped` bytes into the words.
  FieldRun(const Field& field, std::vector<Expr> words, Expr first_bit, uint32_t skipped = 0)
      : field_(field), words_(std::move(words)), first_bit_(first_bit), skipped_(skipped) {}

  /// The word of the run's `index`-th number, and its place there.
  std::pair<Expr, Expr> at(uint32_t index) const {
    auto [byte, bit] = distance(field_, index);
    byte += skipped_;
    return {words_[byte / 4], first_bit_ + (byte % 4 * 8 + bit)};
  }

  /// Four numbers from `index` on, one in each byte.
  Expr four_at(uint32_t index) const {
    const auto [word, bit] = at(index);
    // The product puts copies of four neighbouring bits seven places apart.
    if (field_.span == 1 && field_.bits == 1) return (word >> bit & 15) * 0x204081 & kEachByte;
    return word >> bit & ((1U << field_.bits) - 1) * kEachByte;
  }

 private:
  Field field_;
  std::vector<Expr> words_;
  Expr first_bit_;
  uint32_t skipped_;
};

struct BlockReader {
  Memory memory;
  Expr block;
  uint32_t alignment;
  std::vector<Expr> held = {};  ///< The whole block's words, if it was loaded at once.

  /// A block of an odd number of halves touches the same number of words wherever it lies. Its
  /// fields would each need an address, and share words that they loaded twice.
  void load_whole(uint32_t bytes) {
    const std::vector<Expr> halves =
        unpack(cast(u32, memory.load_bytes(Type::vector(u16, bytes / 2), block, 2)));
    for (size_t i = 0; i < halves.size(); i += 2)
      held.push_back(i + 1 < halves.size() ? halves[i] | halves[i + 1] << 16 : halves[i]);
  }

  Expr half(uint32_t byte) const {
    return held.empty() ? memory.load_bytes(f16, block + byte, 2)
                        : bitcast(f16, cast(u16, held[byte / 4] >> (byte % 4 * 8)));
  }

  /// `length` is that of the whole list.
  FieldRun field(const Field& field, uint32_t length, Expr first, uint32_t count) const {
    if (!held.empty())
      return {field, held, memory.builder().constant(u32, field.first_bit), field.byte};
    auto [byte, bit] = distance(field, first);
    uint32_t bytes = distance(field, count - 1).first + 1;
    // A field that fits a word is loaded whole, so that all its runs share the load.
    if (const uint32_t all = distance(field, length - 1).first + 1; all <= 4) {
      bit = bit + byte * 8;
      byte = 0;
      bytes = all;
    }
    const Type type = bytes == 1 ? u8 : bytes == 2 ? u16 : Type::vector(u32, bytes / 4);
    const Expr words =
        memory.load_bytes(type, block + field.byte + byte, std::min(alignment, bytes));
    return {field, unpack(cast(u32, words)), bit + field.first_bit};
  }

  std::vector<Expr> run(const Numbers& numbers, uint32_t length, Expr first, uint32_t count) const {
    const uint32_t bits = numbers.bits();
    const FieldRun low = field(numbers.low, length, first, count);
    const FieldRun high = numbers.high.bits == 0 ? low : field(numbers.high, length, first, count);
    // Flipping a number's top bit takes half the range from it, read as a signed number.
    const uint32_t top_bits = (bits == 4 ? 0x88U : 1U << (bits - 1)) * kEachByte;
    std::vector<Expr> all;
    for (uint32_t i = 0; i < count; ++i) {
      auto [word, bit] = low.at(i);
      if (numbers.high.bits != 0) {
        word = low.four_at(i / 4 * 4) | high.four_at(i / 4 * 4) << numbers.low.bits;
        bit = i % 4 * 8;
      }
      if (numbers.sign == Sign::less_half_range) word = word ^ top_bits;
      all.push_back(numbers.sign == Sign::none ? word >> bit & ((1U << bits) - 1)
                                               : signed_field(word, bit, bits));
    }
    return all;
  }

  Expr factor(const Numbers& numbers, uint32_t groups, Expr group) const {
    if (numbers.later_low.bits == 0) return run(numbers, groups, group, 1)[0];
    const uint32_t early = numbers.low.span;
    const Numbers later{numbers.later_low, numbers.later_high};
    return select(group < early, run(numbers, early, group % early, 1)[0],
                  run(later, groups - early, group % early, 1)[0]);
  }
};

/// A run's parts, each in its own type. The offset is still to be subtracted if there are mins.
EncodedRun load_parts(const Layout& layout, Memory memory, Expr block, Expr first, uint32_t count) {
  BlockReader reader{memory, block, layout.alignment()};
  if (count == layout.values && layout.bytes % 4 == 2 && layout.codes.high.bits == 0)
    reader.load_whole(layout.bytes);
  EncodedRun parts{reader.run(layout.codes, layout.values, first, count)};
  const uint32_t groups = layout.values / layout.group;
  const Expr group = first / layout.group;
  if (layout.quantiser == Quantiser::small_floats) {
    parts.scale = reader.factor(layout.scales, groups, group);
    return parts;
  }
  parts.scale = layout.quantiser == Quantiser::power_of_two
                    ? memory.load_bytes(u8, block + layout.d, 1)
                    : reader.half(layout.d);
  if (layout.scales.bits() != 0) parts.multiplier = reader.factor(layout.scales, groups, group);
  if (layout.m != Layout::kAbsent) parts.offset = reader.half(layout.m);
  if (layout.mins.bits() != 0) parts.offset_multiplier = reader.factor(layout.mins, groups, group);
  return parts;
}

}  // namespace

Codes load_run(const Layout& layout, Memory memory, Expr block, Expr first, uint32_t count) {
  const EncodedRun parts = load_parts(layout, memory, block, first, count);
  Codes run{parts.codes};
  if (!layout.table.empty()) {
    const Memory table = memory.builder().table("levels", i8, layout.table);
    for (Expr& code : run.codes) code = cast(i32, table.load(code));
  }
  run.scale = parts.scale.type() == f16
                  ? cast(f32, parts.scale)
                  : widened_scale(layout.scale_type(), cast(u32, parts.scale));
  if (!parts.multiplier.empty()) run.scale = run.scale * cast(f32, parts.multiplier);
  if (!parts.offset.empty()) run.offset = cast(f32, parts.offset);
  if (!parts.offset_multiplier.empty())
    run.offset = -(run.offset * cast(f32, parts.offset_multiplier));
  return run;
}

EncodedRun load_encoded_run(const Layout& layout, Memory memory, Expr block, Expr first,
                            uint32_t count) {
  EncodedRun run = load_parts(layout, memory, block, first, count);
  for (Expr& code : run.codes) code = bits_of(code) & ((1U << layout.codes.bits()) - 1);
  run.scale = bits_of(run.scale);
  if (!run.multiplier.empty()) run.multiplier = bits_of(run.multiplier) & 0xff;
  if (!run.offset.empty())
    run.offset = bits_of(run.offset) ^ (run.offset_multiplier.empty() ? 0 : 0x8000);
  return run;
}

}  // namespace heddle::detail::inline tensor::gguf
