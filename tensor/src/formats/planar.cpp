// The formats of MLX, bitsandbytes and ModelOpt: a row's codes are one stream of bits, and each
// other part has a plane of its own. docs/formats.md draws them.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "formats/builtin.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"
#include "heddle/tensor/detail/imitate.hpp"
#include "heddle/tensor/scheme.hpp"

namespace heddle::detail::inline tensor {
namespace {

constexpr std::array<double, 16> kNormalQuantiles = {-1.0,
                                                     -0.6961928009986877,
                                                     -0.5250730514526367,
                                                     -0.39491748809814453,
                                                     -0.28444138169288635,
                                                     -0.18477343022823334,
                                                     -0.09105003625154495,
                                                     0.0,
                                                     0.07958029955625534,
                                                     0.16093020141124725,
                                                     0.24611230194568634,
                                                     0.33791524171829224,
                                                     0.44070982933044434,
                                                     0.5626170039176941,
                                                     0.7229568362236023,
                                                     1.0};

/// The `count` codes of a run, from a plane of words.
std::vector<Expr> load_stream(const PlaneMemory& plane, const Coords& coords, uint32_t count,
                              uint32_t bits) {
  const auto words_at = [&](Expr index, uint32_t length) {
    return unpack(plane.memory.load(plane.index(coords, index), length));
  };

  const uint32_t length = count * bits;
  const Expr first = coords.back() % 32 * bits;
  const Expr start = coords.back() / 32 * bits + first / 32;
  std::vector<Expr> words;
  if (length % 32 == 0) {
    const uint32_t each = std::min(1U << std::countr_zero(length / 32), 4U);
    for (uint32_t i = 0; i < length / 32; i += each)
      std::ranges::copy(words_at(start + i, each), std::back_inserter(words));
  }
  // A shorter run starts inside a word, and may go on in the next.
  for (uint32_t bit = 0; length % 32 != 0 && bit < length; bit += 32) {
    Expr word = words_at(start + bit / 32, 1)[0] >> first % 32;
    const Expr last = (first % 32 + (std::min(length, bit + 32) - 1)) / 32;
    if (32 % bits != 0) word = word | words_at(start + last, 1)[0] << 1 << (31 - first % 32);
    words.push_back(word);
  }
  std::vector<Expr> codes;
  for (uint32_t bit = 0; bit < length; bit += bits) {
    Expr code = words[bit / 32] >> bit % 32;
    if (bit % 32 + bits > 32) code = code | words[bit / 32 + 1] << (32 - bit % 32);
    codes.push_back(code & ((1U << bits) - 1));
  }
  return codes;
}

/// value = level · scale + offset, on the host.
class PlanarFormat : public ImitatedFormat {
 public:
  PlanarFormat(uint32_t bits, uint32_t group) : bits_(bits), group_(group) {}

  uint32_t block_length() const override { return group_; }
  uint32_t longest_run() const override { return std::min(group_, 32U); }
  void store_block(std::span<const PlaneMemory>, const Coords&,
                   std::span<const Expr>) const override {
    reject("{} can be read but not written", name());
  }

  std::vector<float> decode(const HostTensor& tensor) const override {
    std::vector<float> values(tensor.type().count());
    const std::span<const std::byte> codes = tensor.planes()[0].span();
    for (size_t first = 0; first < values.size(); first += group_) {
      const auto [scale, offset] =
          line(tensor.planes(), first / group_, first / tensor.type().dim(-1).size);
      for (size_t i = first; i < first + group_; ++i) {
        uint32_t code = 0;
        for (size_t bit = 0, at = place(i) * bits_; bit < bits_; ++bit, ++at)
          code |= (std::to_integer<uint32_t>(codes[at / 8]) >> at % 8 & 1) << bit;
        values[i] = offset ? level(code) * scale + *offset : level(code) * scale;
      }
    }
    return values;
  }

  std::vector<Bytes> imitate(const TensorType& type, std::span<const float> values) const override {
    std::vector<Bytes> all = imitate_scales(values, values.empty() ? 1 : type.dim(-1).size);

    // A row of no values may still have a scale.
    if (const View last = contiguous_planes(type).back(); values.empty())
      all.back() = std::vector<std::byte>(last.count() * size_of(last.type));
    std::vector<std::pair<float, uint32_t>> rising;
    for (uint32_t code = 0; code < 1U << bits_; ++code) rising.emplace_back(level(code), code);
    std::ranges::sort(rising);
    std::vector<std::byte> codes(values.size() * bits_ / 8);
    for (size_t first = 0; first < values.size(); first += group_) {
      const auto [scale, offset] = line(all, first / group_, first / type.dim(-1).size);
      for (size_t i = first; i < first + group_; ++i) {
        const float wanted = (values[i] - offset.value_or(0)) / scale;
        auto above = std::partition_point(rising.begin() + 1, rising.end() - 1,
                                          [&](const auto& entry) { return entry.first < wanted; });
        if (above->first - wanted > wanted - above[-1].first) --above;
        for (size_t bit = 0, at = place(i) * bits_; bit < bits_; ++bit, ++at)
          codes[at / 8] |= std::byte((above->second >> bit & 1) << at % 8);
      }
    }
    all[0] = std::move(codes);
    return all;
  }

 protected:
  struct Line {
    float scale;
    std::optional<float> offset = {};
  };

  virtual float level(uint32_t code) const = 0;
  virtual Line line(std::span<const Bytes> planes, size_t group, size_t row) const = 0;
  /// Which of the stream's codes is a value's.
  virtual size_t place(size_t index) const { return index; }
  /// All the planes, of which the first is empty.
  virtual std::vector<Bytes> imitate_scales(std::span<const float> values, size_t cols) const = 0;

  Expr load_bits(std::span<const PlaneMemory> memory, size_t plane, const Coords& coords) const {
    return bits_of(memory[plane].memory.load(index_in(memory[plane], planes()[plane], coords)));
  }
  /// A plane with a number for each `length` values, given their least and greatest.
  template <class Number>
  static Bytes plane_of(Scalar type, std::span<const float> values, size_t length, Number number) {
    std::vector<std::byte> bytes;
    for (size_t first = 0; first < values.size(); first += length) {
      const auto [least, greatest] = std::ranges::minmax(values.subspan(first, length));
      append_bits(bytes, to_bits(type, number(least, greatest)), size_of(type));
    }
    return bytes;
  }

  uint32_t bits_, group_;
};

class Mlx final : public PlanarFormat {
 public:
  Mlx(uint32_t bits, uint32_t group, Scalar type) : PlanarFormat(bits, group), type_(type) {}

  std::string name() const override {
    return fmt::format("mlx{}/b{}/{}", bits_, group_, to_string(type_));
  }
  std::vector<Plane> planes() const override {
    return {{"", u32, {32}, bits_}, {".scales", type_, {group_}}, {".biases", type_, {group_}}};
  }
  std::optional<Encoding> encoding() const override {
    return Encoding{.code = Encoding::Code::unsigned_integer,
                    .bits = bits_,
                    .group = group_,
                    .scale = scale_type(),
                    .has_offset = true};
  }
  EncodedRun load_encoded(std::span<const PlaneMemory> planes, const Coords& coords,
                          uint32_t count) const override {
    return {.codes = load_stream(planes[0], coords, count, bits_),
            .scale = load_bits(planes, 1, coords),
            .offset = load_bits(planes, 2, coords)};
  }
  Codes load(std::span<const PlaneMemory> planes, const Coords& coords,
             uint32_t count) const override {
    const EncodedRun run = load_encoded(planes, coords, count);
    return {run.codes, widened_scale(scale_type(), run.scale),
            widened_scale(scale_type(), run.offset)};
  }

 private:
  Encoding::Scale scale_type() const {
    using enum Encoding::Scale;
    return type_ == f32 ? float32 : type_ == f16 ? float16 : bfloat16;
  }
  float level(uint32_t code) const override { return float(code); }
  Line line(std::span<const Bytes> planes, size_t group, size_t) const override {
    return {float(planes[1].at(type_, group)), float(planes[2].at(type_, group))};
  }
  std::vector<Bytes> imitate_scales(std::span<const float> values, size_t) const override {
    const auto top = float((1U << bits_) - 1);
    return {{},
            plane_of(type_, values, group_,
                     [&](float least, float greatest) { return (greatest - least) / top; }),
            plane_of(type_, values, group_, [](float least, float) { return least; })};
  }

  Scalar type_;
};

/// It has no encoding, as no type of 16 bits holds its levels.
class NormalFloats final : public PlanarFormat {
 public:
  explicit NormalFloats(uint32_t group) : PlanarFormat(4, group) {}

  std::string name() const override { return fmt::format("nf4/b{}", group_); }
  std::vector<Plane> planes() const override {
    return {{"", u32, {8}}, {".scales", f32, {group_}}};
  }
  Codes load(std::span<const PlaneMemory> planes, const Coords& coords,
             uint32_t count) const override {
    Coords at = coords;
    if (count == 1) at.back() = at.back() ^ 1;
    const std::vector<Expr> codes = load_stream(planes[0], at, count, 4);
    const Memory levels = planes[0].memory.builder().table("levels", f32, kNormalQuantiles);
    Codes run{{}, bitcast(f32, load_bits(planes, 1, coords))};
    for (uint32_t i = 0; i < count; ++i) run.codes.push_back(levels.load(codes[(i ^ 1) % count]));
    return run;
  }

 private:
  float level(uint32_t code) const override { return float(kNormalQuantiles[code]); }
  size_t place(size_t index) const override { return index ^ 1; }
  Line line(std::span<const Bytes> planes, size_t group, size_t) const override {
    return {float(planes[1].at(f32, group))};
  }
  std::vector<Bytes> imitate_scales(std::span<const float> values, size_t) const override {
    return {{}, plane_of(f32, values, group_, [](float least, float greatest) {
              return std::max(-least, greatest);
            })};
  }
};

/// A file has one second scale for the whole weight. With one for each row, weights can be joined.
class ScaledNvfp4 final : public PlanarFormat {
 public:
  ScaledNvfp4() : PlanarFormat(4, 16) {}

  std::string name() const override { return "nvfp4_scaled"; }
  std::vector<Plane> planes() const override {
    return {{"", u32, {8}}, {".scales", u8, {group_}}, {".row_scales", f32, {Plane::kWhole}}};
  }
  std::optional<Encoding> encoding() const override {
    return Encoding{.code = Encoding::Code::e2m1,
                    .group = group_,
                    .scale = Encoding::Scale::float32,
                    .block = kUnitDepth,
                    .has_float_multipliers = true};
  }
  EncodedRun load_encoded(std::span<const PlaneMemory> planes, const Coords& coords,
                          uint32_t count) const override {
    return {.codes = load_stream(planes[0], coords, count, 4),
            .scale = load_bits(planes, 2, coords),
            .multiplier = load_bits(planes, 1, coords)};
  }
  Codes load(std::span<const PlaneMemory> planes, const Coords& coords,
             uint32_t count) const override {
    const EncodedRun parts = load_encoded(planes, coords, count);
    Codes run{{},
              bitcast(f32, parts.scale) * widened_scale(Encoding::Scale::ue4m3, parts.multiplier)};
    for (const Expr& code : parts.codes)
      run.codes.push_back(float_field(Scheme::Value::e2m1, code, 0));
    return run;
  }

 private:
  float level(uint32_t code) const override { return float_value(Scheme::Value::e2m1, code); }
  Line line(std::span<const Bytes> planes, size_t group, size_t row) const override {
    return {float(planes[2].at(f32, row)) *
            scale_from_bits(Encoding::Scale::ue4m3, uint32_t(planes[1].at(u8, group)))};
  }
  std::vector<Bytes> imitate_scales(std::span<const float> values, size_t cols) const override {
    const Bytes rows = plane_of(f32, values, cols, [](float least, float greatest) {
      return std::max(-least, greatest) / (6 * 448);
    });
    size_t first = 0;
    const Bytes groups = plane_of(u8, values, group_, [&](float least, float greatest) {
      const double wanted = std::max(-least, greatest) / 6 /
                            rows.at(f32, std::exchange(first, first + group_) / cols);
      // An e4m3's bits are the top ones of the f16 that is 256 times smaller.
      return std::min((to_bits(f16, wanted / 256) + 64) >> 7, 0x7eU);
    });
    return {{}, groups, rows};
  }
};

}  // namespace

std::shared_ptr<const Format> scaled_nvfp4_format() { return std::make_shared<ScaledNvfp4>(); }

std::shared_ptr<const Format> parse_planar_format(std::string_view text) {
  const std::vector<std::string_view> parts = split(text, '/');
  if (parts.size() < 2 || (parts[0] != "nf4" && !matches_glob("mlx[0-9]", std::string(parts[0]))))
    return nullptr;
  const auto group =
      uint32_t(parts[1].starts_with('b') ? parse_integer(parts[1].substr(1)).value_or(0) : 0);
  const auto bits = uint32_t(parts[0].back() - '0');
  const Scalar type = parse_scalar(parts.back()).value_or(u8);
  std::shared_ptr<const Format> format;
  if (std::has_single_bit(group) && group <= 4096) {
    if (parts[0] == "nf4" && group >= 8) format = std::make_shared<NormalFloats>(group);
    if (parts[0] != "nf4" && group >= 32 && bits >= 2 && bits <= 8 && is_float(type))
      format = std::make_shared<Mlx>(bits, group, type);
  }
  if (format == nullptr || format->name() != text) {
    reject(
        "'{}' is not a format: write mlxB/bN/SCALE, such as mlx4/b64/bf16, or nf4/bN. B is from 2 "
        "to 8, and N is a power of two from 32, or for nf4 from 8, to 4096",
        text);
  }
  return format;
}

}  // namespace heddle::detail::inline tensor
