// The symmetric integer schemes: two's complement codes packed into words, and a plane of scales.
#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <cmath>

#include "formats/builtin.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/strings.hpp"

namespace heddle::detail {
namespace {

using Level = Scheme::Level;

constexpr std::array<std::string_view, 6> kValueNames = {"q8f", "q8s", "q4f", "q4s", "q2f", "q2s"};

class SchemeFormat final : public Format {
 public:
  explicit SchemeFormat(const Scheme& scheme) : scheme_(scheme), per_word_(32 / scheme.bits) {}

  std::string name() const override {
    const std::string level = scheme_.level == Level::tensor ? ""
                              : scheme_.level == Level::row  ? "/row"
                                                             : fmt::format("/b{}", scheme_.block);
    return fmt::format("q{}{}{}{}", scheme_.bits, scheme_.full_range ? 'f' : 's', level,
                       scheme_.scale == f32 ? "" : "/" + to_string(scheme_.scale));
  }

  std::vector<Plane> planes() const override {
    return {{"", u32, {per_word_}},
            {".scales", scheme_.scale, {scheme_.block}, 1, scheme_.level == Level::tensor}};
  }

  uint32_t longest_run() const override {
    return 1U << std::min(std::countr_zero(scheme_.block), 8);
  }
  const Scheme* scheme() const override { return &scheme_; }

  Codes load(std::span<const PlaneMemory> planes, const Coords& coords,
             uint32_t count) const override {
    const Expr column = coords.back();
    const Expr words = planes[0].memory.load(planes[0].index(coords, column / per_word_),
                                             std::max(count / per_word_, 1U));
    const Expr first_bit = count < per_word_ ? column % per_word_ * scheme_.bits : column * 0;
    Codes run;
    for (uint32_t i = 0; i < count; ++i) {
      run.codes.push_back(signed_field(words[i / per_word_],
                                       first_bit + i % per_word_ * scheme_.bits, scheme_.bits));
    }
    const Expr group = scheme_.level == Level::block ? column / scheme_.block : 0;
    run.scale = cast(f32, planes[1].memory.load(
                              scheme_.level == Level::tensor ? 0 : planes[1].index(coords, group)));
    return run;
  }

  std::vector<float> decode(const HostTensor& tensor) const override {
    const auto cols = size_t(tensor.type().dim(-1).size);
    std::vector<float> values(tensor.type().count());
    for (size_t i = 0; i < values.size(); ++i) {
      const auto word = uint32_t(tensor.planes()[0].at(u32, word_of(i, cols)));
      auto code = int32_t(word >> (i % cols % per_word_ * scheme_.bits) & mask());
      if (code > scheme_.highest_code()) code -= 1 << scheme_.bits;
      values[i] = float(code) * float(tensor.planes()[1].at(scheme_.scale, group_of(i, cols)));
    }
    return values;
  }

  std::vector<Bytes> encode(const TensorType& type, std::span<const float> values,
                            const GivenParts& given) const override {
    const std::vector<View> views = contiguous_planes(type);
    const auto cols = size_t(type.dim(-1).size);
    std::vector<float> scales(given.scales.begin(), given.scales.end());
    if (scales.empty()) scales = compute_scales(values, cols, views[1].count());
    if (int64_t(scales.size()) != views[1].count())
      reject("{} has {} scales, not {}", to_string(type), views[1].count(), scales.size());
    std::vector<std::byte> scale_bytes;
    for (float& scale : scales) {
      scale = as_stored(scale);
      append_bits(scale_bytes, to_bits(scheme_.scale, scale), size_of(scheme_.scale));
    }

    std::vector<uint32_t> words(views[0].count());
    for (size_t i = 0; i < values.size(); ++i) {
      const float ratio = std::nearbyint(values[i] / scales[group_of(i, cols)]);
      const int32_t code =
          std::isnan(ratio)
              ? 0
              : int32_t(std::clamp<double>(ratio, scheme_.lowest_code(), scheme_.highest_code()));
      words[word_of(i, cols)] |= (uint32_t(code) & mask()) << (i % cols % per_word_ * scheme_.bits);
    }
    std::vector<std::byte> code_bytes;
    for (const uint32_t word : words) append_bits(code_bytes, word, 4);
    return {std::move(code_bytes), std::move(scale_bytes)};
  }

 private:
  uint32_t mask() const { return (1U << scheme_.bits) - 1; }

  static size_t unit_of(size_t index, size_t cols, size_t length) {
    return index / cols * ((cols + length - 1) / length) + index % cols / length;
  }
  size_t word_of(size_t index, size_t cols) const { return unit_of(index, cols, per_word_); }
  size_t group_of(size_t index, size_t cols) const {
    return scheme_.level == Level::tensor
               ? 0
               : unit_of(index, cols, scheme_.level == Level::row ? cols : scheme_.block);
  }

  std::vector<float> compute_scales(std::span<const float> values, size_t cols,
                                    size_t groups) const {
    std::vector<float> scales(groups);
    for (size_t i = 0; i < values.size(); ++i) {
      float& amax = scales[group_of(i, cols)];
      if (std::isfinite(values[i])) amax = std::max(amax, std::abs(values[i]));
    }
    const float divisor = float(scheme_.highest_code() - scheme_.lowest_code()) / 2;
    for (float& scale : scales) scale = scale == 0 ? 0 : std::max(scale / divisor, FLT_MIN);
    return scales;
  }

  float as_stored(float scale) const {
    if (scale == 0 || std::isnan(scale)) return 0;
    const float size = scheme_.scale == f16 ? std::clamp(std::abs(scale), 0x1p-24F, 65504.0F)
                                            : std::clamp(std::abs(scale), FLT_MIN, FLT_MAX);
    return float(from_bits(scheme_.scale, to_bits(scheme_.scale, std::copysign(size, scale))));
  }

  Scheme scheme_;
  uint32_t per_word_;
};

bool parse_level(std::string_view part, Scheme& scheme) {
  const std::optional<int64_t> block =
      part.starts_with('b') ? parse_integer(part.substr(1)) : std::nullopt;
  if (block && *block > 0 && *block <= kMaxDim) {
    scheme.level = Level::block;
    scheme.block = uint32_t(*block);
    return true;
  }
  if (part == "row") scheme.level = Level::row;
  return part == "row" || part == "tensor";
}

}  // namespace

std::vector<std::string> scheme_value_names() { return {kValueNames.begin(), kValueNames.end()}; }

std::shared_ptr<const Format> parse_scheme(std::string_view text) {
  const std::vector<std::string_view> parts = split(text, '/');
  if (std::ranges::count(kValueNames, parts[0]) == 0) return nullptr;
  Scheme scheme{.bits = uint32_t(parts[0][1] - '0'), .full_range = parts[0][2] == 'f'};
  auto part = parts.begin() + 1;
  if (part != parts.end() && parse_level(*part, scheme)) ++part;
  if (part != parts.end() && (*part == "f32" || *part == "f16"))
    scheme.scale = *part++ == "f16" ? f16 : f32;
  if (part != parts.end() && *part == "u32:0") ++part;
  if (part != parts.end()) {
    reject(
        "'{}' does not fit in '{}'. A scheme is VALUE[/LEVEL][/SCALE][/STORE], with the level "
        "tensor, row or bN (such as b32), "
        "the scale f32 or f16, and the store u32:0",
        *part, text);
  }
  return std::make_shared<SchemeFormat>(scheme);
}

}  // namespace heddle::detail
