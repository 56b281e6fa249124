#include "heddle/ir/type.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "heddle/ir/detail/evaluate.hpp"
#include "heddle/ir/detail/fail.hpp"

namespace heddle {
namespace {

struct ScalarInfo {
  std::string_view name;
  uint32_t size;
};

constexpr std::array<ScalarInfo, 12> kScalars = {{
    {"none", 0},
    {"bool", 1},
    {"i8", 1},
    {"u8", 1},
    {"i16", 2},
    {"u16", 2},
    {"i32", 4},
    {"u32", 4},
    {"f16", 2},
    {"bf16", 2},
    {"f32", 4},
    {"i64", 8},
}};

constexpr uint32_t kMaxVectorLength = 256;
constexpr uint32_t kMaxFragmentSide = 4096;

/// A 16-bit IEEE-style float with this many bits after the point.
struct ShortFloat {
  int fraction_bits;
  int bias() const { return (1 << (14 - fraction_bits)) - 1; }
  uint32_t infinity() const { return 0x7fffU >> fraction_bits << fraction_bits; }
};

uint32_t narrow(ShortFloat format, double value) {
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return format.infinity() | 1U << (format.fraction_bits - 1);
  if (std::isinf(value)) return sign | format.infinity();
  if (value == 0) return sign;
  const int exponent = std::clamp(std::ilogb(value), 1 - format.bias(), format.bias() + 1);
  // The significand's leading one, or its carry, adds itself to the exponent field.
  const double significand =
      std::nearbyint(std::ldexp(std::abs(value), format.fraction_bits - exponent));
  const double bits = significand + ((exponent + format.bias() - 1) << format.fraction_bits);
  return sign | static_cast<uint32_t>(std::min<double>(bits, format.infinity()));
}

float widen_f16(uint32_t bits) {
  const uint32_t sign = (bits & 0x8000) << 16;
  const uint32_t magnitude = bits & 0x7fff;
  if (magnitude >= 0x7c00) return std::bit_cast<float>(sign | 0x7f800000 | magnitude << 13);
  if (magnitude >= 0x400) return std::bit_cast<float>(sign | ((magnitude << 13) + (112U << 23)));
  return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(float(magnitude) * 0x1p-24F));
}

uint32_t saturate(Scalar type, double value) {
  if (std::isnan(value)) return 0;
  const auto count = double(uint64_t{1} << (8 * size_of(type)));
  const double lowest = is_signed(type) ? -count / 2 : 0;
  return static_cast<uint32_t>(static_cast<int64_t>(std::clamp(value, lowest, lowest + count - 1)));
}

}  // namespace

uint32_t size_of(Scalar type) { return kScalars.at(size_t(type)).size; }
std::string to_string(Scalar type) { return std::string(kScalars.at(size_t(type)).name); }

std::optional<Scalar> parse_scalar(std::string_view name) {
  for (size_t i = 1; i < kScalars.size(); ++i) {
    if (kScalars[i].name == name) return Scalar(i);
  }
  return std::nullopt;
}

uint32_t to_bits(Scalar type, double value) {
  switch (type) {
    case Scalar::none: return 0;
    case Scalar::boolean: return value != 0 ? 1 : 0;
    case Scalar::f16: return narrow({10}, value);
    case Scalar::bf16: return narrow({7}, value);
    case Scalar::f32: return std::bit_cast<uint32_t>(static_cast<float>(value));
    case Scalar::i64: detail::reject("an i64 does not fit 32 bits");
    default: return saturate(type, value);
  }
}

double from_bits(Scalar type, uint32_t bits) {
  if (type == i64) detail::reject("an i64 does not fit 32 bits");
  if (type == f32) return std::bit_cast<float>(bits);
  if (type == f16) return widen_f16(bits);
  if (type == bf16) return std::bit_cast<float>(bits << 16);
  bits = detail::extend(type, bits);
  return is_signed(type) ? double(int32_t(bits)) : double(bits);
}

double rounded_to(Scalar type, double value) {
  if (type != i64) return from_bits(type, to_bits(type, value));
  // Adding 0 turns -0 into 0.
  return std::isnan(value) ? 0 : std::clamp(std::trunc(value), -0x1p63, 0x1p63) + 0;
}

Type Type::vector(Scalar element, uint32_t length) {
  if (length == 0 || length > kMaxVectorLength) {
    detail::reject("a vector has 1 to {} elements, not {}", kMaxVectorLength, length);
  }
  Type type = element;
  type.cols = uint16_t(length);
  return type;
}

Type Type::fragment(Role role, Scalar element, uint32_t rows, uint32_t cols) {
  if (rows == 0 || cols == 0 || rows > kMaxFragmentSide || cols > kMaxFragmentSide) {
    detail::reject("a fragment has 1 to {} rows and columns, not {}x{}", kMaxFragmentSide, rows,
                   cols);
  }
  Type type = element;
  type.role = role;
  type.rows = uint16_t(rows);
  type.cols = uint16_t(cols);
  return type;
}

std::string to_string(Type type) {
  constexpr std::array<std::string_view, 5> kRoles = {"", "a", "b", "accumulator", "rows"};
  if (type.is_fragment()) {
    return fmt::format("{}<{},{}x{}>", kRoles.at(size_t(type.role)), type.scalar, type.rows,
                       type.cols);
  }
  return type.is_vector() ? fmt::format("{}x{}", type.scalar, type.cols) : to_string(type.scalar);
}

}  // namespace heddle
