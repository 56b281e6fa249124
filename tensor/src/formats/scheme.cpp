// A scheme's name, its planes and its limits.
#include <algorithm>
#include <array>
#include <cfloat>

#include "formats/builtin.hpp"
#include "formats/scheme_format.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"

namespace heddle {

int32_t Scheme::highest_code() const {
  if (is_float()) return SmallFloat::of(value).largest;
  return (1 << (is_affine() ? bits : bits - 1)) - 1;
}

int32_t Scheme::lowest_code() const {
  return is_affine() ? 0 : -highest_code() - (value == Value::full ? 1 : 0);
}

Scalar Scheme::scale_type() const { return std::array{f32, f16, bf16, u8, u8}.at(size_t(scale)); }

SmallFloat SmallFloat::of(Scheme::Value value) {
  using enum Scheme::Value;
  if (value == e2m1) return {4, 1, 1, 6, 0};
  return value == e4m3 ? SmallFloat{8, 3, 7, 448, 0x7f} : SmallFloat{8, 2, 15, 57344, 0x7e};
}

float scale_divisor(const Scheme& scheme) {
  return float(scheme.highest_code() - scheme.lowest_code()) / (scheme.is_affine() ? 1.0F : 2.0F);
}

ScaleLimits ScaleLimits::of(Scheme::Scale scale) {
  constexpr std::array<ScaleLimits, 5> kLimits = {{{FLT_MIN, FLT_MAX},
                                                   {0x1p-24F, 65504},
                                                   {FLT_MIN, 0x1.fep127F},
                                                   {FLT_MIN, 0x1p127F},
                                                   {0x1p-9F, 448}}};
  return kLimits.at(size_t(scale));
}

namespace detail::inline tensor {
namespace {

using Value = Scheme::Value;
using Level = Scheme::Level;
using Scale = Scheme::Scale;
using Store = Scheme::Store;

struct ValueName {
  std::string_view name;
  Value value;
  uint32_t bits;
};

constexpr std::array<ValueName, 12> kValues = {{{"q8f", Value::full, 8},
                                                {"q8s", Value::symmetric, 8},
                                                {"q8a", Value::affine, 8},
                                                {"q4f", Value::full, 4},
                                                {"q4s", Value::symmetric, 4},
                                                {"q4a", Value::affine, 4},
                                                {"q2f", Value::full, 2},
                                                {"q2s", Value::symmetric, 2},
                                                {"q2a", Value::affine, 2},
                                                {"e4m3", Value::e4m3, 8},
                                                {"e5m2", Value::e5m2, 8},
                                                {"e2m1", Value::e2m1, 4}}};
// These follow the order of their enums.
constexpr std::array<std::string_view, 5> kLevels = {"tensor", "row", "col", "b", "none"};
constexpr std::array<std::string_view, 5> kScales = {"f32", "f16", "bf16", "ue8m0", "ue4m3"};
constexpr std::array<std::string_view, 3> kStores = {"u32", "native", "packed"};

template <class Enum>
std::optional<Enum> find_name(std::span<const std::string_view> names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  return found == names.end() ? std::nullopt : std::optional(Enum(found - names.begin()));
}

std::optional<uint32_t> parse_number(std::string_view text, int64_t least, int64_t most) {
  const std::optional<int64_t> number = parse_integer(text);
  if (!number || *number < least || *number > most) return std::nullopt;
  return uint32_t(*number);
}

bool parse_level(std::string_view part, Scheme& scheme) {
  if (!part.starts_with('b')) {
    const std::optional<Level> level = find_name<Level>(kLevels, part);
    scheme.level = level.value_or(scheme.level);
    return level.has_value();
  }
  const size_t cross = part.find('x');
  const bool has_rows = cross != part.npos;
  const auto rows = parse_number(has_rows ? part.substr(1, cross - 1) : "1", 1, kMaxDim);
  const auto cols = parse_number(part.substr(has_rows ? cross + 1 : 1), 1, kMaxDim);
  if (!rows || !cols) return false;
  scheme.level = Level::block;
  scheme.block_rows = *rows;
  scheme.block = *cols;
  return true;
}

bool parse_scale(std::string_view part, Scheme& scheme) {
  const std::optional<Scale> scale = find_name<Scale>(kScales, part);
  scheme.scale = scale.value_or(scheme.scale);
  return scale.has_value();
}

bool parse_store(std::string_view part, Scheme& scheme) {
  const size_t colon = part.find(':');
  const std::optional<Store> store = find_name<Store>(kStores, part.substr(0, colon));
  if (!store || (store == Store::native) != (colon == part.npos)) return false;
  const auto axis =
      parse_number(colon == part.npos ? "0" : part.substr(colon + 1), 0, kMaxRank - 1);
  if (!axis) return false;
  scheme.store = *store;
  scheme.axis = *axis;
  return true;
}

std::string_view stores_that_fit(const Scheme& scheme) {
  if (scheme.value == Value::e2m1) return "u32:A or packed:A";
  return scheme.bits == 8 ? "u32:A or native" : "u32:A";
}

void check_pairings(const Scheme& scheme, std::string_view value, std::string_view text) {
  if (scheme.store == Store::native && scheme.bits != 8) {
    reject("'native' does not fit in '{}': it is for 8-bit values, and {} is stored as {}", text,
           value, stores_that_fit(scheme));
  }
  if (scheme.store == Store::packed && scheme.value != Value::e2m1) {
    reject("'packed:{}' does not fit in '{}': it is for e2m1, and {} is stored as {}", scheme.axis,
           text, value, stores_that_fit(scheme));
  }
  if (scheme.level != Level::none) return;
  if (scheme.is_affine()) {
    reject(
        "'none' does not fit in '{}': {} needs scales and zeros, so its level is tensor, row, col, "
        "bN or bRxC",
        text, value);
  }
  if (scheme.scale != Scale::float32) {
    reject(
        "'{}' does not fit in '{}': the level none has no scales. Leave it out, or take the level "
        "tensor, row, col, bN or bRxC",
        kScales.at(size_t(scheme.scale)), text);
  }
}

}  // namespace

std::string SchemeFormat::name() const {
  std::string text(std::ranges::find_if(kValues, [&](const ValueName& known) {
                     return known.value == scheme_.value && known.bits == scheme_.bits;
                   })->name);
  if (scheme_.level != Level::tensor) text += fmt::format("/{}", kLevels.at(size_t(scheme_.level)));
  if (scheme_.block_rows != 1) text += fmt::format("{}x", scheme_.block_rows);
  if (scheme_.level == Level::block) text += std::to_string(scheme_.block);
  if (scheme_.scale != Scale::float32)
    text += fmt::format("/{}", kScales.at(size_t(scheme_.scale)));
  if (scheme_.store == Store::native) return text + "/native";
  if (scheme_.store == Store::words && scheme_.axis == 0) return text;
  return fmt::format("{}/{}:{}", text, kStores.at(size_t(scheme_.store)), scheme_.axis);
}

std::vector<Plane> SchemeFormat::planes() const {
  std::vector<uint32_t> packing(scheme_.axis, 1);
  packing.push_back(scheme_.codes_per_element());
  const Scalar byte = scheme_.is_signed() ? i8 : u8;
  std::vector<Plane> all = {
      {.type = scheme_.store == Store::words ? u32 : byte, .block = std::move(packing)}};
  if (scheme_.level == Level::none) return all;

  Plane groups{.suffix = ".scales",
               .type = scheme_.scale_type(),
               .block = {scheme_.level == Level::block ? scheme_.block : Plane::kWhole},
               .single = scheme_.level == Level::tensor};
  if (scheme_.level == Level::col) groups.block = {1, Plane::kWhole};
  if (scheme_.block_rows != 1) groups.block.push_back(scheme_.block_rows);
  all.push_back(groups);
  groups.suffix = ".zeros";
  groups.type = u8;
  if (scheme_.is_affine()) all.push_back(groups);
  return all;
}

std::vector<std::string> scheme_value_names() {
  std::vector<std::string> names;
  for (const ValueName& known : kValues) names.emplace_back(known.name);
  return names;
}

std::shared_ptr<const Format> parse_scheme(std::string_view text) {
  const std::vector<std::string_view> parts = split(text, '/');
  const auto* known = std::ranges::find(kValues, parts[0], &ValueName::name);
  if (known == kValues.end()) return nullptr;
  Scheme scheme{.value = known->value, .bits = known->bits};
  auto part = parts.begin() + 1;
  for (const auto parse : {parse_level, parse_scale, parse_store}) {
    if (part != parts.end() && parse(*part, scheme)) ++part;
  }
  if (part != parts.end()) {
    reject(
        "'{}' does not fit in '{}'. A scheme is VALUE[/LEVEL][/SCALE][/STORE], with the level "
        "tensor, row, col, bN (such as b32), bRxC or none, the scale f32, f16, bf16, ue8m0 or "
        "ue4m3, and for {} the store {}, where the axis A is 0 for the innermost",
        *part, text, known->name, stores_that_fit(scheme));
  }
  check_pairings(scheme, known->name, text);
  return std::make_shared<SchemeFormat>(scheme);
}

}  // namespace detail::inline tensor
}  // namespace heddle
