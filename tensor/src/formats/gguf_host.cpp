// GGUF's blocks on the host. Their owner leaves NaN and infinity undefined; here they are left out
// of the scale, NaN becomes zero and infinity saturates, as in the schemes.
#include <algorithm>
#include <cmath>

#include "formats/builtin.hpp"
#include "formats/gguf_layout.hpp"

namespace heddle::detail::inline tensor::gguf {
namespace {

using Sign = Numbers::Sign;
using Values = std::span<const float>;

/// Calls `visit` with the index, the byte and the first bit of each of `count` numbers.
template <class Visit>
void walk(const Field& field, uint32_t count, Visit visit) {
  uint32_t index = 0;
  for (uint32_t row = field.byte; field.bits != 0 && index < count; row += field.span) {
    for (uint32_t bit = field.first_bit; bit + field.bits <= 8 && index < count;
         bit += field.bits) {
      for (uint32_t byte = row; byte < row + field.span; ++byte) visit(index++, byte, bit);
    }
  }
}

/// Calls `visit` with each field, the numbers that it is part of, and the bits below it.
template <class Number, class Visit>
void for_each_field(const Numbers& numbers, std::span<Number> all, Visit visit) {
  const size_t early = numbers.later_low.bits == 0 ? all.size() : numbers.low.span;
  visit(numbers.low, all.first(early), 0U);
  visit(numbers.high, all.first(early), numbers.low.bits);
  visit(numbers.later_low, all.subspan(early), 0U);
  visit(numbers.later_high, all.subspan(early), numbers.later_low.bits);
}

/// `all` must be zeros.
void read(const Numbers& numbers, std::span<const std::byte> bytes, std::span<int> all) {
  for_each_field(numbers, all, [&](const Field& field, std::span<int> part, uint32_t below) {
    walk(field, uint32_t(part.size()), [&](uint32_t index, uint32_t byte, uint32_t bit) {
      part[index] |= (std::to_integer<int>(bytes[byte]) >> bit & ((1 << field.bits) - 1)) << below;
    });
  });
  const int range = 1 << numbers.bits();
  for (int& number : all) {
    if (numbers.sign == Sign::less_half_range) number -= range / 2;
    if (numbers.sign == Sign::twos_complement && number >= range / 2) number -= range;
  }
}

void write(const Numbers& numbers, std::span<const int> all, std::span<std::byte> bytes) {
  const int bias = numbers.sign == Sign::less_half_range ? 1 << (numbers.bits() - 1) : 0;
  for_each_field(numbers, all, [&](const Field& field, std::span<const int> part, uint32_t below) {
    walk(field, uint32_t(part.size()), [&](uint32_t index, uint32_t byte, uint32_t bit) {
      bytes[byte] |= std::byte(((part[index] + bias) >> below & ((1 << field.bits) - 1)) << bit);
    });
  });
}

float read_half(std::span<const std::byte> bytes) {
  return float(from_bits(
      f16, std::to_integer<uint32_t>(bytes[0]) | std::to_integer<uint32_t>(bytes[1]) << 8));
}

void write_half(float value, std::span<std::byte> bytes) {
  const uint32_t bits = to_bits(f16, value);
  bytes[0] = std::byte(bits);
  bytes[1] = std::byte(bits >> 8);
}

float nan_to_zero(float value) { return std::isnan(value) ? 0 : value; }
float inverse_of(float scale) { return scale == 0 ? 0 : 1 / scale; }

/// The first finite value of the largest magnitude.
float extreme_of(Values values) {
  float extreme = std::isfinite(values[0]) ? values[0] : 0;
  for (const float value : values) {
    if (std::isfinite(value) && std::abs(value) > std::abs(extreme)) extreme = value;
  }
  return extreme;
}

Block extreme_is_lowest(Values values, float top) {
  const float half = (top + 1) / 2;
  Block block{extreme_of(values) / -half};
  const float inverse = inverse_of(block.d);
  for (size_t i = 0; i < values.size(); ++i) {
    const float raised = nan_to_zero(values[i] * inverse) + (half + 0.5F);
    block.codes[i] = int(std::clamp(raised, 0.0F, top)) - int(half);
  }
  return block;
}

Block largest_is_127(Values values) {
  Block block{std::abs(extreme_of(values)) / 127};
  const float inverse = inverse_of(block.d);
  for (size_t i = 0; i < values.size(); ++i)
    block.codes[i] = int(std::clamp(std::round(nan_to_zero(values[i] * inverse)), -127.0F, 127.0F));
  return block;
}

Block least_to_greatest(Values values, float top) {
  const auto is_below = [](float a, float b) {
    return a < b || (a == b && std::signbit(a) && !std::signbit(b));
  };
  const auto finite = std::ranges::find_if(values, [](float x) { return std::isfinite(x); });
  float least = finite == values.end() ? 0 : *finite;
  float greatest = least;
  for (const float value : values) {
    if (std::isfinite(value) && is_below(value, least)) least = value;
    if (std::isfinite(value) && is_below(greatest, value)) greatest = value;
  }
  Block block{(greatest - least) / top, least};
  const float inverse = inverse_of(block.d);
  for (size_t i = 0; i < values.size(); ++i) {
    const float scaled = nan_to_zero((nan_to_zero(values[i]) - least) * inverse);
    block.codes[i] = int(std::clamp(scaled + 0.5F, 0.0F, top));
  }
  return block;
}

/// The first of the nearest entries.
int nearest_entry(std::span<const double> table, float value, float scale) {
  const double scaled =
      scale == 0 ? 0 : std::clamp(double(nan_to_zero(value)) / scale, -12.0, 12.0);
  const auto miss = [&](double entry) { return std::abs(entry - scaled); };
  return int(std::ranges::min_element(table, {}, miss) - table.begin());
}

Block power_of_two(Values values, std::span<const double> table) {
  // The owner takes the logarithm in f32, so just below a power of two it rounds up.
  const auto logarithm = float(std::log2(double(std::abs(extreme_of(values)))));
  Block block{std::ldexp(1.0F, int(std::clamp(std::floor(logarithm), -125.0F, 127.0F)) - 3)};
  for (size_t i = 0; i < values.size(); ++i)
    block.codes[i] = nearest_entry(table, values[i], block.d);
  return block;
}

/// As the owner rounds: halves go up, nothing subnormal carries, and all from 256 on is 448.
int ue4m3_bits(float value) {
  if (value < 0x1p-6F) return int(std::min(std::floor(value * 512 + 0.5F), 7.0F));
  const int bits = int((to_bits(f32, value) + (1 << 19)) >> 20) - (120 << 3);
  return bits >= 15 << 3 ? 0x7e : bits;
}

Block small_floats(const Layout& layout, Values values) {
  Block block;
  for (size_t first = 0; first < values.size(); first += layout.group) {
    const int bits = ue4m3_bits(std::abs(extreme_of(values.subspan(first, layout.group))) / 6);
    block.scales[first / layout.group] = bits;
    for (size_t i = first; i < first + layout.group; ++i)
      block.codes[i] =
          nearest_entry(layout.table, values[i], scale_from_bits(layout.scale_type(), bits));
  }
  return block;
}

Block mean_is_1(Values values) {
  Block block;
  for (size_t i = 0; i < values.size(); ++i) {
    block.d += std::isfinite(values[i]) ? std::abs(values[i]) : 0;
    block.codes[i] = values[i] < 0 ? 0 : 1;
  }
  block.d /= float(values.size());
  return block;
}

Block quantise(const Layout& layout, Values values) {
  const auto top = float((1U << layout.codes.bits()) - 1);
  switch (layout.quantiser) {
    case Quantiser::extreme_is_lowest: return extreme_is_lowest(values, top);
    case Quantiser::largest_is_127: return largest_is_127(values);
    case Quantiser::least_to_greatest: return least_to_greatest(values, top);
    case Quantiser::power_of_two: return power_of_two(values, layout.table);
    case Quantiser::largest_is_1: return largest_is_1(values);
    case Quantiser::mean_is_1: return mean_is_1(values);
    case Quantiser::small_floats: return small_floats(layout, values);
    default: return search_block(layout, values);
  }
}

}  // namespace

Block largest_is_1(Values values) {
  Block block{std::abs(extreme_of(values))};
  const float inverse = inverse_of(block.d);
  for (size_t i = 0; i < values.size(); ++i)
    block.codes[i] = int(std::clamp(std::round(nan_to_zero(values[i] * inverse)), -1.0F, 1.0F)) + 1;
  return block;
}

void decode_block(const Layout& layout, std::span<const std::byte> bytes, std::span<float> values) {
  const uint32_t groups = layout.values / layout.group;
  Block block;
  block.d = layout.quantiser == Quantiser::power_of_two
                ? std::ldexp(1.0F, std::to_integer<int>(bytes[layout.d]) - 128)
                : read_half(bytes.subspan(layout.d));
  if (layout.m != Layout::kAbsent) block.m = read_half(bytes.subspan(layout.m));
  read(layout.codes, bytes, std::span(block.codes).first(layout.values));
  read(layout.scales, bytes, std::span(block.scales).first(groups));
  read(layout.mins, bytes, std::span(block.mins).first(groups));
  for (size_t group = 0; group < groups; ++group) {
    const float scale = layout.quantiser == Quantiser::small_floats
                            ? scale_from_bits(layout.scale_type(), block.scales[group])
                            : block.d * float(layout.scales.bits() == 0 ? 1 : block.scales[group]);
    const float offset = layout.mins.bits() == 0 ? block.m : -(block.m * float(block.mins[group]));
    for (size_t i = group * layout.group; i < (group + 1) * layout.group; ++i) {
      values[i] =
          scale * float(layout.table.empty() ? block.codes[i] : layout.table[block.codes[i]]);
      if (layout.m != Layout::kAbsent) values[i] += offset;
    }
  }
}

void encode_block(const Layout& layout, Values values, std::span<std::byte> bytes) {
  const uint32_t groups = layout.values / layout.group;
  const Block block = quantise(layout, values);
  if (layout.quantiser == Quantiser::power_of_two)
    bytes[layout.d] = std::byte(std::ilogb(block.d) + 128);
  else if (layout.quantiser != Quantiser::small_floats)
    write_half(block.d, bytes.subspan(layout.d));
  if (layout.m != Layout::kAbsent) write_half(block.m, bytes.subspan(layout.m));
  write(layout.codes, std::span(block.codes).first(layout.values), bytes);
  write(layout.scales, std::span(block.scales).first(groups), bytes);
  write(layout.mins, std::span(block.mins).first(groups), bytes);
}

}  // namespace heddle::detail::inline tensor::gguf
