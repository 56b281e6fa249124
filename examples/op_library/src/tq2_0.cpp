// A weight format: GGUF's ternary TQ2_0. A block of 256 values is 64 bytes of codes and an f16
// scale, and value = (code − 1) · scale. Each half of a block has 32 bytes, whose lowest two bits
// are its first 32 codes, the next two bits its next 32, and so on.
#include <algorithm>
#include <cmath>

#include "library.hpp"

namespace example {
namespace {

using namespace heddle;

constexpr uint32_t kValues = 256, kCodeBytes = 64, kBlockBytes = 66;

/// For the host only. The kernel works the same out for itself, so that a slip shows.
struct Place {
  explicit Place(size_t index)
      : byte(index / kValues * kBlockBytes + index % kValues / 128 * 32 + index % 32),
        bit(uint32_t(index % 128 / 32 * 2)),
        scale_byte(index / kValues * kBlockBytes + kCodeBytes) {}

  size_t byte;
  uint32_t bit;
  size_t scale_byte;
};

class Ternary final : public Format {
 public:
  /// It is GGUF's name for it, so `.gguf` files that hold it are read and written too.
  std::string name() const override { return "tq2_0"; }
  std::vector<Plane> planes() const override {
    return {{.type = u8, .block = {kValues}, .elements_per_block = kBlockBytes, .alignment = 2}};
  }
  uint32_t block_length() const override { return kValues; }
  uint32_t longest_run() const override { return 16; }

  Codes load(std::span<const PlaneMemory> planes, const Coords& at, uint32_t count) const override {
    const Memory& memory = planes[0].memory;
    const Expr block = planes[0].index(at, at.back() / kValues * kBlockBytes);
    const Expr bytes = memory.load(block + (at.back() >> 2 & 32) + (at.back() & 31), count);
    Codes run{.scale = cast(f32, memory.load_bytes(f16, block + kCodeBytes, 2))};
    for (const Expr& byte : unpack(cast(u32, bytes)))
      run.codes.push_back(bitcast(i32, byte >> (at.back() >> 4 & 6) & 3) - 1);
    return run;
  }

  std::vector<float> decode(const HostTensor& tensor) const override {
    const Bytes& bytes = tensor.planes()[0];
    std::vector<float> values(tensor.type().count());
    for (size_t i = 0; i < values.size(); ++i) {
      const Place place(i);
      const int code = int(bytes.at(u8, place.byte)) >> place.bit & 3;
      values[i] = float((code - 1) * bytes.at(f16, place.scale_byte / 2));
    }
    return values;
  }

  std::vector<Bytes> encode(const TensorType&, std::span<const float> values,
                            const GivenParts& given) const override {
    if (!given.scales.empty()) throw Error(ErrorKind::input, "tq2_0 computes its own scales");
    std::vector<std::byte> bytes(values.size() / kValues * kBlockBytes);
    for (size_t first = 0; first < values.size(); first += kValues) {
      float largest = 0;
      for (const float value : values.subspan(first, kValues))
        largest = std::max(largest, std::isfinite(value) ? std::abs(value) : 0);
      const uint32_t scale = to_bits(f16, largest);
      bytes[Place(first).scale_byte] = std::byte(scale);
      bytes[Place(first).scale_byte + 1] = std::byte(scale >> 8);
      for (size_t i = first; i < first + kValues; ++i) {
        const float ratio = values[i] * (1 / largest);
        const uint32_t code = ratio >= 0.5F ? 2 : ratio <= -0.5F ? 0 : 1;
        bytes[Place(i).byte] |= std::byte(code << Place(i).bit);
      }
    }
    return {std::move(bytes)};
  }
};

}  // namespace

std::shared_ptr<const Format> tq2_0_format() { return std::make_shared<Ternary>(); }

}  // namespace example
