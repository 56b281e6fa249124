// A GGUF format is a description of its block. Kernels and the host each read that description with
// code of their own, and golden vectors check the description itself.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "heddle/tensor/format.hpp"

namespace heddle::detail::inline tensor::gguf {

/// Some bits of each of a list of numbers, from `byte` of a block on. `span` numbers in a row take
/// a byte each. The next `span` take the next bits of the same bytes, until those are full.
struct Field {
  uint32_t byte = 0, bits = 0, span = 1;
  uint32_t first_bit = 0;
};

/// A list of small integers.
struct Numbers {
  enum class Sign : uint8_t { none, less_half_range, twos_complement };

  Field low, high = {};  ///< `high` may have no bits.
  Sign sign = Sign::none;
  /// If it has bits, these two hold the numbers from `low.span` on.
  Field later_low = {}, later_high = {};

  uint32_t bits() const { return low.bits + high.bits; }
};

enum class Quantiser : uint8_t {
  extreme_is_lowest,  ///< The value of the largest magnitude takes the lowest code.
  largest_is_127,
  least_to_greatest,
  power_of_two,  ///< `d` is one byte, and stands for 2^(byte − 128).
                 // The rest are for the host only.
  search,        ///< For the least squared error.
  largest_is_1,
  mean_is_1,
  small_floats,  ///< There is no `d`: each group's scale is a `half_ue4m3`.
};

/// value = d · scale · code + m, or − m · min if there are mins. `d` and `m` are f16, and each
/// `group` of values has one scale and one min.
struct Layout {
  static constexpr uint32_t kAbsent = UINT32_MAX;

  std::string_view name;
  uint32_t values = 32, bytes = 0;
  uint32_t d = 0, m = kAbsent;  ///< Their places in the block.
  Numbers codes;
  std::span<const double> table = {};  ///< If not empty, a code is an index of it.
  uint32_t group = 32;
  Numbers scales = {}, mins = {};  ///< They may have no bits.
  Quantiser quantiser = Quantiser::search;
  std::string_view repacks_to = {};

  uint32_t alignment() const { return bytes % 2 == 0 ? 2 : 1; }
  Encoding::Scale scale_type() const {
    if (quantiser == Quantiser::small_floats) return Encoding::Scale::half_ue4m3;
    return quantiser == Quantiser::power_of_two ? Encoding::Scale::e8m0 : Encoding::Scale::float16;
  }
};

/// A block's numbers on the host.
struct Block {
  float d = 0, m = 0;
  std::array<int, 256> codes{};
  std::array<int, 16> scales{}, mins{};
};

// `block` is the place of a block's first byte, and `first` that of a run within the block.
Codes load_run(const Layout& layout, Memory memory, Expr block, Expr first, uint32_t count);
EncodedRun load_encoded_run(const Layout& layout, Memory memory, Expr block, Expr first,
                            uint32_t count);
void store_block(const Layout& layout, Memory memory, Expr block, std::span<const Expr> values);

void decode_block(const Layout& layout, std::span<const std::byte> bytes, std::span<float> values);
/// `bytes` must be zeros.
void encode_block(const Layout& layout, std::span<const float> values, std::span<std::byte> bytes);
Block search_block(const Layout& layout, std::span<const float> values);
/// Its codes are 0, 1 and 2, for −d, 0 and d.
Block largest_is_1(std::span<const float> values);
/// NaN becomes zero. Infinity, and whatever no block can reach, saturates.
std::array<float, 256> made_finite(std::span<const float> values);
/// The nearest f16 that is finite, and is zero only for zero.
float as_half(float value);

/// What the formats of GGUF share: one plane, which is a list of blocks.
class Blocks : public Format {
 public:
  Blocks(std::string_view name, uint32_t values, uint32_t bytes)
      : name_(name), values_(values), bytes_(bytes) {}

  std::string name() const override { return std::string(name_); }
  std::vector<Plane> planes() const override;
  uint32_t block_length() const override { return values_; }
  std::vector<float> decode(const HostTensor& tensor) const override;
  std::vector<Bytes> encode(const TensorType& type, std::span<const float> values,
                            const GivenParts& given) const override;
  void store_block(std::span<const PlaneMemory> planes, const Coords& coords,
                   std::span<const Expr> values) const override;

 protected:
  virtual void decode_one(std::span<const std::byte> block, std::span<float> values) const = 0;
  /// `block` is zeros.
  virtual void encode_one(std::span<const float> values, std::span<std::byte> block) const = 0;
  /// The first byte of the block that holds a value.
  Expr block_at(const PlaneMemory& plane, const Coords& coords) const;

 private:
  std::string_view name_;
  uint32_t values_, bytes_;
};

}  // namespace heddle::detail::inline tensor::gguf
