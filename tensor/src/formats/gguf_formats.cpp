// GGUF's formats. docs/formats.md draws them.
#include "formats/builtin.hpp"
#include "formats/gguf_layout.hpp"
#include "heddle/ir/detail/fail.hpp"

namespace heddle::detail::inline tensor {
namespace gguf {
namespace {

constexpr auto kCentred = Numbers::Sign::less_half_range;
constexpr auto kSigned = Numbers::Sign::twos_complement;

constexpr std::array<double, 16> kNonLinear = {-127, -104, -83, -65, -49, -35, -22, -10,
                                               1,    13,   25,  38,  53,  69,  89,  113};
constexpr std::array<double, 16> kTwiceE2m1 = {0, 1,  2,  3,  4,  6,  8,  12,
                                               0, -1, -2, -3, -4, -6, -8, -12};
constexpr std::array<double, 4> kTernary = {-1, 0, 1, 2};
constexpr std::array<double, 2> kBinary = {-1, 1};
// Of eight 6-bit numbers, the last four keep their top bits above the first four.
constexpr Numbers kSixBitScales = {
    .low = {4, 6, 4}, .later_low = {12, 4, 4}, .later_high = {4, 2, 4, 6}};
constexpr Numbers kSixBitMins = {
    .low = {8, 6, 4}, .later_low = {12, 4, 4, 4}, .later_high = {8, 2, 4, 6}};

// clang-format off
constexpr std::array<Layout, 17> kLayouts = {{
    {.name = "q4_0", .bytes = 18, .codes = {{2, 4, 16}, {}, kCentred},
     .quantiser = Quantiser::extreme_is_lowest, .repacks_to = "q4f/b32/f16"},
    {.name = "q4_1", .bytes = 20, .m = 2, .codes = {{4, 4, 16}},
     .quantiser = Quantiser::least_to_greatest},
    {.name = "q5_0", .bytes = 22, .codes = {{6, 4, 16}, {2, 1}, kCentred},
     .quantiser = Quantiser::extreme_is_lowest},
    {.name = "q5_1", .bytes = 24, .m = 2, .codes = {{8, 4, 16}, {4, 1}},
     .quantiser = Quantiser::least_to_greatest},
    {.name = "q8_0", .bytes = 34, .codes = {{2, 8}, {}, kSigned},
     .quantiser = Quantiser::largest_is_127, .repacks_to = "q8f/b32/f16"},
    {.name = "q2_k", .values = 256, .bytes = 84, .d = 80, .m = 82, .codes = {{16, 2, 32}},
     .group = 16, .scales = {{0, 4, 16}}, .mins = {{0, 4, 16, 4}}},
    {.name = "q3_k", .values = 256, .bytes = 110, .d = 108,
     .codes = {{32, 2, 32}, {0, 1, 32}, kCentred},
     .group = 16, .scales = {{96, 4, 8}, {104, 2, 4}, kCentred}},
    {.name = "q4_k", .values = 256, .bytes = 144, .m = 2, .codes = {{16, 4, 32}},
     .scales = kSixBitScales, .mins = kSixBitMins},
    {.name = "q5_k", .values = 256, .bytes = 176, .m = 2, .codes = {{48, 4, 32}, {16, 1, 32}},
     .scales = kSixBitScales, .mins = kSixBitMins},
    {.name = "q6_k", .values = 256, .bytes = 210, .d = 208,
     .codes = {{0, 4, 64}, {128, 2, 32}, kCentred}, .group = 16, .scales = {{192, 8}, {}, kSigned}},
    {.name = "iq4_nl", .bytes = 18, .codes = {{2, 4, 16}}, .table = kNonLinear},
    {.name = "iq4_xs", .values = 256, .bytes = 136, .codes = {{8, 4, 16}}, .table = kNonLinear,
     .scales = {{4, 4}, {2, 2}, kCentred}},
    {.name = "mxfp4", .bytes = 17, .codes = {{1, 4, 16}}, .table = kTwiceE2m1,
     .quantiser = Quantiser::power_of_two},
    {.name = "nvfp4", .values = 64, .bytes = 36, .codes = {{4, 4, 8}}, .table = kTwiceE2m1,
     .group = 16, .scales = {{0, 8}}, .quantiser = Quantiser::small_floats},
    {.name = "q1_0", .values = 128, .bytes = 18, .codes = {{2, 1}}, .table = kBinary, .group = 128,
     .quantiser = Quantiser::mean_is_1},
    {.name = "q2_0", .values = 64, .bytes = 18, .codes = {{2, 2}}, .table = kTernary, .group = 64,
     .quantiser = Quantiser::largest_is_1},
    {.name = "tq2_0", .values = 256, .bytes = 66, .d = 64, .codes = {{0, 2, 32}}, .table = kTernary,
     .group = 256, .quantiser = Quantiser::largest_is_1},
}};
// clang-format on

class BlockFormat final : public Blocks {
 public:
  explicit BlockFormat(const Layout& layout)
      : Blocks(layout.name, layout.values, layout.bytes), layout_(layout) {}

  uint32_t longest_run() const override { return std::min(layout_.group, 32U); }
  std::string repacks_to() const override { return std::string(layout_.repacks_to); }

  Codes load(std::span<const PlaneMemory> planes, const Coords& coords,
             uint32_t count) const override {
    const Expr first = count == layout_.values ? coords.back() * 0 : coords.back() % layout_.values;
    return load_run(layout_, planes[0].memory, block_at(planes[0], coords), first, count);
  }

  std::optional<Encoding> encoding() const override {
    using enum Encoding::Code;
    const Numbers& scales = layout_.scales;
    Encoding parts{
        .code = layout_.codes.sign == Numbers::Sign::none ? unsigned_integer : signed_integer,
        .bits = layout_.codes.bits(),
        .group = layout_.group,
        .scale = layout_.scale_type(),
        .block =
            scales.bits() == 0 || layout_.quantiser == Quantiser::small_floats ? 0 : layout_.values,
        .has_offset = layout_.m != Layout::kAbsent,
        .has_nibbles = scales.bits() == 4 && scales.sign == Numbers::Sign::none};
    for (const double level : layout_.table) parts.levels.push_back(int8_t(level));
    if (!parts.levels.empty()) parts.code = table;
    return parts;
  }

  EncodedRun load_encoded(std::span<const PlaneMemory> planes, const Coords& coords,
                          uint32_t count) const override {
    return load_encoded_run(layout_, planes[0].memory, block_at(planes[0], coords),
                            coords.back() % layout_.values, count);
  }

  void store_block(std::span<const PlaneMemory> planes, const Coords& coords,
                   std::span<const Expr> values) const override {
    if (layout_.quantiser >= Quantiser::search) Blocks::store_block(planes, coords, values);
    gguf::store_block(layout_, planes[0].memory, block_at(planes[0], coords), values);
  }

 private:
  void decode_one(std::span<const std::byte> block, std::span<float> values) const override {
    decode_block(layout_, block, values);
  }
  void encode_one(std::span<const float> values, std::span<std::byte> block) const override {
    encode_block(layout_, values, block);
  }

  const Layout& layout_;
};

}  // namespace

std::vector<Plane> Blocks::planes() const {
  return {{.type = u8,
           .block = {values_},
           .elements_per_block = bytes_,
           .alignment = bytes_ % 2 == 0 ? 2U : 1U}};
}

std::vector<float> Blocks::decode(const HostTensor& tensor) const {
  std::vector<float> values(tensor.type().count());
  for (size_t i = 0; i < values.size() / values_; ++i)
    decode_one(tensor.planes()[0].span().subspan(i * bytes_, bytes_),
               std::span(values).subspan(i * values_, values_));
  return values;
}

std::vector<Bytes> Blocks::encode(const TensorType&, std::span<const float> values,
                                  const GivenParts& given) const {
  if (!given.scales.empty()) reject("{} computes its own scales", name_);
  std::vector<std::byte> bytes(values.size() / values_ * bytes_);
  for (size_t i = 0; i < values.size() / values_; ++i)
    encode_one(values.subspan(i * values_, values_), std::span(bytes).subspan(i * bytes_, bytes_));
  return {std::move(bytes)};
}

void Blocks::store_block(std::span<const PlaneMemory>, const Coords&, std::span<const Expr>) const {
  reject("{} is quantised on the host only: use HostTensor::convert, --as or heddle quantize",
         name_);
}

Expr Blocks::block_at(const PlaneMemory& plane, const Coords& coords) const {
  return plane.index(coords, coords.back() / values_ * bytes_);
}

}  // namespace gguf

std::vector<std::shared_ptr<const Format>> gguf_formats() {
  std::vector<std::shared_ptr<const Format>> all;
  for (const gguf::Layout& layout : gguf::kLayouts)
    all.push_back(std::make_shared<gguf::BlockFormat>(layout));
  return all;
}

}  // namespace heddle::detail::inline tensor
