#include "tiled/unit_layout.hpp"

#include <bit>

#include "formats/builtin.hpp"
#include "heddle/tensor/scheme.hpp"

namespace heddle::detail::inline tensor {
namespace {

bool is_twice_e2m1(const std::vector<int8_t>& levels) {
  bool is_same = levels.size() == 16;
  for (uint32_t code = 0; is_same && code < levels.size(); ++code)
    is_same = float(levels[code]) == 2 * float_value(Scheme::Value::e2m1, code);
  return is_same;
}

bool has_valid_codes(const Encoding& encoding) {
  const uint32_t bits = encoding.bits;
  if (bits == 0 || (encoding.has_zero && encoding.code != Encoding::Code::unsigned_integer))
    return false;
  if (has_integer_codes(encoding)) return bits <= 8;
  if (encoding.code == Encoding::Code::table)
    return bits <= 4 && encoding.levels.size() == size_t{1} << bits;
  return bits == SmallFloat::of(float_type(encoding)).bits;
}

Expr multiplied(const Encoding& encoding, Expr value, Expr bits) {
  if (encoding.block == 0) return value;
  if (encoding.has_float_multipliers) return value * widened_scale(Encoding::Scale::ue4m3, bits);
  return value * cast(f32, encoding.has_nibbles ? bits : signed_field(bits, 0, 8));
}

}  // namespace

bool UnitLayout::suits(const Encoding& encoding) {
  const auto is_whole = [](uint32_t span) {
    return span % kUnitDepth == 0 || (span >= 16 && kUnitDepth % span == 0);
  };
  const auto [group, block] = std::pair(encoding.group, encoding.block);
  return has_valid_codes(encoding) && is_whole(group) && is_whole(block) &&
         (block == 0 || (group != 0 && block % group == 0)) &&
         (encoding.scale != Encoding::Scale::none || (block == 0 && !encoding.has_offset));
}

UnitLayout::UnitLayout(Encoding described)
    : encoding(std::move(described)),
      looks_up(encoding.code == Encoding::Code::table && !is_twice_e2m1(encoding.levels)),
      cell(looks_up ? 4 : std::bit_ceil(encoding.bits)) {
  // Each unit has its own copy of what several share.
  encoding.group = std::min(encoding.group, kUnitDepth);
  encoding.block = std::min(encoding.block, kUnitDepth);
  for (uint32_t below = 0; below < encoding.bits; below += codes.back().bits) {
    codes.push_back({words, std::bit_floor(encoding.bits - below), below});
    words += codes.back().words();
  }
  const auto add = [&](Expr EncodedRun::* member, uint32_t bits, uint32_t span) {
    const UnitPart part{member, bits, span == 0 ? kUnitDepth : span, words};
    words += part.words();
    return part;
  };
  const bool has_blocks = encoding.block != 0;
  const uint32_t group = encoding.group;
  const uint32_t block = has_blocks ? encoding.block : group;
  const uint32_t small = encoding.has_nibbles ? 4 : 8;
  scale = add(&EncodedRun::scale, bits_of_scale(encoding.scale), block);
  offset = add(&EncodedRun::offset, encoding.has_offset ? scale.bits : 0, block);
  multiplier = add(&EncodedRun::multiplier, has_blocks ? small : 0, group);
  offset_multiplier =
      add(&EncodedRun::offset_multiplier, has_blocks && encoding.has_offset ? small : 0, group);
  zero = add(&EncodedRun::zero, encoding.has_zero ? small : 0, group);
}

Scheme::Value float_type(const Encoding& encoding) {
  if (encoding.code == Encoding::Code::e4m3) return Scheme::Value::e4m3;
  return encoding.code == Encoding::Code::e5m2 ? Scheme::Value::e5m2 : Scheme::Value::e2m1;
}

bool has_integer_codes(const Encoding& encoding) {
  return encoding.code == Encoding::Code::unsigned_integer ||
         encoding.code == Encoding::Code::signed_integer;
}

Expr scale_of(const Encoding& encoding, const EncodedRun& run) {
  return multiplied(encoding, widened_scale(encoding.scale, run.scale), run.multiplier);
}

Expr offset_of(const Encoding& encoding, const EncodedRun& run) {
  if (!encoding.has_offset) return {};
  return multiplied(encoding, widened_scale(encoding.scale, run.offset), run.offset_multiplier);
}

}  // namespace heddle::detail::inline tensor
