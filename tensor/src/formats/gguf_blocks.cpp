// GGUF's q4_0 and q8_0: blocks of 32 values, each an f16 scale and then the codes. Their owner
// leaves NaN and infinity undefined; here they are left out of the scale, NaN becomes zero and
// infinity saturates, as in the schemes.
#include <algorithm>
#include <cmath>

#include "formats/builtin.hpp"
#include "heddle/ir/detail/fail.hpp"

namespace heddle::detail {
namespace {

constexpr uint32_t kBlock = 32;

class GgufBlocks : public Format {
 public:
  explicit GgufBlocks(uint32_t code_bytes) : block_bytes_(2 + code_bytes) {}

  std::vector<Plane> planes() const final {
    return {{.type = u8, .block = {kBlock}, .elements_per_block = block_bytes_, .alignment = 2}};
  }
  uint32_t block_length() const final { return kBlock; }
  uint32_t longest_run() const final { return kBlock; }

  Codes load(std::span<const PlaneMemory> planes, const Coords& coords,
             uint32_t count) const final {
    const Memory memory = planes[0].memory;
    const Expr block = block_offset(planes[0], coords);
    const Expr first = count == kBlock ? coords.back() * 0 : coords.back() % kBlock;
    const auto word_at = [&](Expr byte, uint32_t bytes) {
      if (bytes < 4)
        return std::vector{
            cast(u32, memory.load_bytes(bytes == 1 ? u8 : u16, block + 2 + byte, bytes))};
      return unpack(memory.load_bytes(Type::vector(u32, bytes / 4), block + 2 + byte, 2));
    };
    return {load_codes(word_at, first, count), cast(f32, memory.load_bytes(f16, block, 2))};
  }

  std::vector<float> decode(const HostTensor& tensor) const final {
    std::vector<float> values(tensor.type().count());
    for (size_t first = 0; first < values.size(); first += kBlock) {
      const Bytes block = tensor.planes()[0].slice(first / kBlock * block_bytes_, block_bytes_);
      const auto scale = float(block.at(f16, 0));
      for (size_t i = 0; i < kBlock; ++i)
        values[first + i] = float(code_at(block.span().subspan(2), i)) * scale;
    }
    return values;
  }

  std::vector<Bytes> encode(const TensorType&, std::span<const float> values,
                            const GivenParts& given) const final {
    if (!given.scales.empty()) reject("{} computes its own scales", name());
    std::vector<std::byte> bytes;
    for (size_t first = 0; first < values.size(); first += kBlock) {
      const std::span<const float> block = values.subspan(first, kBlock);
      float extreme = std::isfinite(block[0]) ? block[0] : 0;
      for (const float value : block) {
        if (std::isfinite(value) && std::abs(value) > std::abs(extreme)) extreme = value;
      }
      const float scale = scale_for(extreme);
      const float inverse = scale == 0 ? 0 : 1 / scale;
      std::vector<float> scaled;
      for (const float value : block)
        scaled.push_back(std::isnan(value * inverse) ? 0 : value * inverse);
      append_bits(bytes, to_bits(f16, scale), 2);
      append_codes(bytes, scaled);
    }
    return {std::move(bytes)};
  }

  void store_block(std::span<const PlaneMemory> planes, const Coords& coords,
                   std::span<const Expr> values) const final {
    // Magnitudes compare as integers, so that a device that flushes subnormals still sees them.
    const auto finite_bits = [](Expr value) {
      return select((bitcast(u32, value) << 1) < 0xff000000U, bitcast(u32, value), 0);
    };
    Expr extreme = finite_bits(values[0]);
    for (const Expr& value : values.subspan(1))
      extreme = select((finite_bits(value) << 1) > (extreme << 1), finite_bits(value), extreme);
    const Expr scale = scale_for(bitcast(f32, extreme)).named("scale");
    const Expr inverse =
        select((bitcast(u32, scale) << 1) == 0, 0.0F, strict_div(1, scale)).named("inverse");
    std::vector<Expr> scaled;
    for (const Expr& value : values) {
      const Expr product = strict_mul(value, inverse);
      scaled.push_back(select(is_nan(product), 0.0F, product));
    }
    const Expr block = block_offset(planes[0], coords);
    planes[0].memory.store_bytes(block, cast(f16, scale), 2);
    planes[0].memory.store_bytes(block + 2, pack(code_bytes(scaled)), 2);
  }

 protected:
  /// Gives `bytes` of the codes from `byte` on, in words.
  using WordsAt = std::function<std::vector<Expr>(Expr byte, uint32_t bytes)>;

  virtual std::vector<Expr> load_codes(const WordsAt& words_at, Expr first,
                                       uint32_t count) const = 0;
  virtual int code_at(std::span<const std::byte> codes, size_t index) const = 0;
  /// `extreme` is the first value of the largest magnitude.
  virtual float scale_for(float extreme) const = 0;
  virtual Expr scale_for(Expr extreme) const = 0;
  virtual void append_codes(std::vector<std::byte>& bytes, std::span<const float> scaled) const = 0;
  virtual std::vector<Expr> code_bytes(std::span<const Expr> scaled) const = 0;

 private:
  Expr block_offset(const PlaneMemory& plane, const Coords& coords) const {
    return plane.index(coords, coords.back() / kBlock * block_bytes_);
  }

  uint32_t block_bytes_;
};

/// Byte j holds value j in its low nibble and value j + 16 in its high one, each plus 8.
class Q4Blocks final : public GgufBlocks {
 public:
  Q4Blocks() : GgufBlocks(kBlock / 2) {}
  std::string name() const override { return "q4_0"; }
  std::string repacks_to() const override { return "q4f/b32/f16"; }

 private:
  std::vector<Expr> load_codes(const WordsAt& words_at, Expr first, uint32_t count) const override {
    std::vector<Expr> words = words_at(first % 16, std::min(count, 16U));
    // Flipping a nibble's top bit takes 8 from it, read as a signed number.
    for (Expr& word : words) word = word ^ 0x88888888U;
    std::vector<Expr> codes;
    for (uint32_t i = 0; i < count; ++i)
      codes.push_back(
          signed_field(words[i % 16 / 4], first / 16 * 4 + (i % 4 * 8 + i / 16 * 4), 4));
    return codes;
  }

  int code_at(std::span<const std::byte> codes, size_t index) const override {
    const int byte = std::to_integer<int>(codes[index % 16]);
    return (index < 16 ? byte & 15 : byte >> 4) - 8;
  }

  float scale_for(float extreme) const override { return extreme / -8; }
  Expr scale_for(Expr extreme) const override { return strict_mul(extreme, -0.125); }

  void append_codes(std::vector<std::byte>& bytes, std::span<const float> scaled) const override {
    const auto code = [&](size_t i) { return uint32_t(std::clamp(scaled[i] + 8.5F, 0.0F, 15.0F)); };
    for (size_t i = 0; i < 16; ++i) append_bits(bytes, code(i) | code(i + 16) << 4, 1);
  }

  std::vector<Expr> code_bytes(std::span<const Expr> scaled) const override {
    const auto code = [&](size_t i) { return min(cast(u32, strict_add(scaled[i], 8.5)), 15); };
    std::vector<Expr> bytes;
    for (size_t i = 0; i < 16; ++i) bytes.push_back(cast(u8, code(i) | code(i + 16) << 4));
    return bytes;
  }
};

/// One signed byte a value. Ties round away from zero.
class Q8Blocks final : public GgufBlocks {
 public:
  Q8Blocks() : GgufBlocks(kBlock) {}
  std::string name() const override { return "q8_0"; }
  std::string repacks_to() const override { return "q8f/b32/f16"; }

 private:
  std::vector<Expr> load_codes(const WordsAt& words_at, Expr first, uint32_t count) const override {
    const std::vector<Expr> words = words_at(first, count);
    std::vector<Expr> codes;
    for (uint32_t i = 0; i < count; ++i) codes.push_back(signed_field(words[i / 4], i % 4 * 8, 8));
    return codes;
  }

  int code_at(std::span<const std::byte> codes, size_t index) const override {
    return std::to_integer<int8_t>(codes[index]);
  }

  float scale_for(float extreme) const override { return std::abs(extreme) / 127; }
  Expr scale_for(Expr extreme) const override {
    return strict_div(bitcast(f32, bitcast(u32, extreme) & 0x7fffffff), 127);
  }

  void append_codes(std::vector<std::byte>& bytes, std::span<const float> scaled) const override {
    for (const float value : scaled)
      append_bits(bytes, uint32_t(int32_t(std::clamp(std::round(value), -127.0F, 127.0F))), 1);
  }

  std::vector<Expr> code_bytes(std::span<const Expr> scaled) const override {
    std::vector<Expr> bytes;
    for (const Expr& value : scaled) {
      // Twice the value is exact, and truncating it keeps the half.
      const Expr halves = cast(i32, clamp(value, -127, 127) * 2);
      bytes.push_back(cast(i8, (halves + select(halves < 0, -1, 1)) / 2));
    }
    return bytes;
  }
};

}  // namespace

std::shared_ptr<const Format> q4_0_format() { return std::make_shared<Q4Blocks>(); }
std::shared_ptr<const Format> q8_0_format() { return std::make_shared<Q8Blocks>(); }

}  // namespace heddle::detail
