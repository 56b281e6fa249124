// Reads GGUF's blocks in a kernel.
#include "formats/builtin.hpp"
#include "formats/gguf_layout.hpp"

namespace heddle::detail::gguf {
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
  FieldRun(const Field& field, std::vector<Expr> words, Expr first_bit)
      : field_(field), words_(std::move(words)), first_bit_(first_bit) {}

  /// The word of the run's `index`-th number, and its place there.
  std::pair<Expr, Expr> at(uint32_t index) const {
    const auto [byte, bit] = distance(field_, index);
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
};

struct BlockReader {
  Memory memory;
  Expr block;
  uint32_t alignment;

  Expr half(uint32_t byte) const { return cast(f32, memory.load_bytes(f16, block + byte, 2)); }

  /// `length` is that of the whole list.
  FieldRun field(const Field& field, uint32_t length, Expr first, uint32_t count) const {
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
    if (numbers.later_low.bits == 0) return cast(f32, run(numbers, groups, group, 1)[0]);
    const uint32_t early = numbers.low.span;
    const Numbers later{numbers.later_low, numbers.later_high};
    return cast(f32, select(group < early, run(numbers, early, group % early, 1)[0],
                            run(later, groups - early, group % early, 1)[0]));
  }

  Expr power_of_two(uint32_t byte) const {
    const Expr exponent = cast(u32, memory.load_bytes(u8, block + byte, 1));
    return bitcast(f32, select(exponent < 2, (exponent + 1) << 21, (exponent - 1) << 23));
  }
};

}  // namespace

Codes load_run(const Layout& layout, Memory memory, Expr block, Expr first, uint32_t count) {
  const BlockReader reader{memory, block, layout.alignment()};
  Codes run{reader.run(layout.codes, layout.values, first, count)};
  if (!layout.table.empty()) {
    const Memory table = memory.builder().table("levels", i8, layout.table);
    for (Expr& code : run.codes) code = cast(i32, table.load(code));
  }
  const uint32_t groups = layout.values / layout.group;
  const Expr group = first / layout.group;
  run.scale = layout.quantiser == Quantiser::power_of_two ? reader.power_of_two(layout.d)
                                                          : reader.half(layout.d);
  if (layout.scales.bits() != 0)
    run.scale = run.scale * reader.factor(layout.scales, groups, group);
  if (layout.m != Layout::kAbsent) run.offset = reader.half(layout.m);
  if (layout.mins.bits() != 0)
    run.offset = -(run.offset * reader.factor(layout.mins, groups, group));
  return run;
}

}  // namespace heddle::detail::gguf
