// How tensor cores sum floats. The figures are those that Khattak and Mikaitis ("Accurate Models of
// NVIDIA Tensor Cores") and MMA-Sim found on cards.
//
// Exact products are summed in blocks, with the sum so far as one more term. Each term is truncated
// to so many bits below the block's largest exponent, and their exact sum is rounded once.
#pragma once

#include <algorithm>
#include <cstring>

#include "instructions/floats.hpp"

namespace heddle::sim {

struct TensorCore {
  uint32_t architecture;  ///< The first that has it.
  bool is_for_fp8;
  uint32_t block_bytes;  ///< Along K.
  int32_t
      fraction_bits;  ///< That a term keeps, and a sum in f32 too if they are fewer than its own.
  /// A block's exponent is taken to be at least these, for sums in f32 and in f16.
  int32_t f32_floor, f16_floor;
};

inline constexpr TensorCore kTensorCores[] = {
    {120, true, 32, 25, -133, -133},  // Blackwell
    {90, true, 32, 13, -133, -133},   // Hopper, by wgmma
    {89, true, 16, 13, -132, -132},   // Ada
    {90, false, 32, 25, -133, -21},   // Hopper and Blackwell
    {75, false, 16, 24, -132, -20},   // Turing, Ampere and Ada
};

inline const TensorCore& tensor_core(uint32_t architecture, bool is_for_fp8) {
  return *std::ranges::find_if(kTensorCores, [&](const TensorCore& core) {
    return core.architecture <= architecture && core.is_for_fp8 == is_for_fp8;
  });
}

/// 8 by 8 accumulators, row after row.
using Tile = std::array<float, 64>;

using Row = float __attribute__((vector_size(32), may_alias));
using WholeRow = int32_t __attribute__((vector_size(32), may_alias));
using BitsRow = uint32_t __attribute__((vector_size(32)));

/// Unrolled, so that a tile stays in registers.
[[gnu::always_inline]] inline void each_row(const auto& visit) {
#pragma GCC unroll 8
  for (size_t row = 0; row < 8; ++row) visit(row);
}

/// Values in rows of 8, with the exponents by which they are aligned.
template <size_t size>
struct Terms {
  alignas(32) std::array<float, size> values;
  alignas(32) std::array<int32_t, size> exponents;
  int32_t reach = 0;  ///< The largest size of an exponent, zeros apart.

  /// A subnormal has its format's least exponent.
  void find_exponents(int32_t least) {
    int32_t highest = 127;
    uint32_t lowest = 127;
    for (size_t i = 0; i < size; ++i) {
      const int32_t magnitude = std::bit_cast<int32_t>(values[i]) & INT32_MAX;
      // A zero's is so far below the others that it counts for nothing. A select would be slower.
      const int32_t biased = std::max(magnitude >> 23, least + 127) + ((magnitude - 1) >> 31 << 10);
      exponents[i] = biased - 127;
      highest = std::max(highest, biased);
      lowest = std::min(lowest, uint32_t(biased));
    }
    reach = std::max(highest - 127, 127 - int32_t(lowest));
  }
  const Row& value_row(size_t row) const { return *reinterpret_cast<const Row*>(&values[8 * row]); }
  const WholeRow& exponent_row(size_t row) const {
    return *reinterpret_cast<const WholeRow*>(&exponents[8 * row]);
  }
};

/// Toward zero, but what is past f32's range is infinite.
inline float truncated(double value, int32_t fraction_bits) {
  const auto nearest = float(value);
  const bool has_grown = std::abs(nearest) > std::abs(value) && std::abs(value) < 0x1p128;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(nearest) - uint32_t{has_grown}) &
                              ~0U << (23 - fraction_bits));
}

/// C, and the products from `first` to `last` along K, which is down the rows of both factors.
template <size_t size>
struct Block {
  const TensorCore& core;
  const Terms<size>&a, &b;
  const Terms<64>& c;
  size_t first, last;

  int32_t kept_bits() const { return std::min(core.fraction_bits, 23); }

  /// One sum, before it is rounded.
  double exact_sum(size_t row, size_t column, int32_t floor) const {
    int32_t largest = std::max(floor, c.exponents[8 * row + column]);
    for (size_t k = first; k < last; ++k)
      largest = std::max(largest, a.exponents[8 * k + row] + b.exponents[8 * k + column]);
    const auto scale = std::bit_cast<double>(int64_t{1023 + core.fraction_bits - largest} << 52);
    double sum = 0.0 + std::trunc(scale * c.values[8 * row + column]);
    for (size_t k = first; k < last; ++k)
      sum += std::trunc(scale * a.values[8 * k + row] * b.values[8 * k + column]);
    return sum / scale;
  }

  /// Gives the same sums in f32, in vectors of floats and integers, unless those lack the range.
  bool sum_quickly(Tile& accumulators) const {
    constexpr int32_t kReach = 90;
    if (a.reach + b.reach > kReach || c.reach > kReach) return false;
    WholeRow largest[8];
    const auto raise = [&](size_t row, const WholeRow& exponents) {
      const WholeRow so_far = largest[row], other = exponents;
      largest[row] = other < so_far ? so_far : other;
    };
    each_row([&](size_t row) { largest[row] = WholeRow{} - kReach; });
    for (size_t k = first; k < last; ++k)
      each_row([&](size_t row) { raise(row, a.exponents[8 * k + row] + b.exponent_row(k)); });
    each_row([&](size_t row) { raise(row, c.exponent_row(row)); });

    Row scales[8];
    BitsRow totals[8] = {};
    const auto add = [&](size_t row, const Row& terms) {
      totals[row] += BitsRow(__builtin_convertvector(terms * scales[row], WholeRow));
    };
    each_row([&](size_t row) {
      scales[row] = Row((127 + core.fraction_bits - largest[row]) << 23);
      add(row, c.value_row(row));
    });
    for (size_t k = first; k < last; ++k)
      each_row([&](size_t row) { add(row, a.values[8 * k + row] * b.value_row(k)); });

    // A product's significand is below 4, and C's below 2. So a total this small has not wrapped.
    const int64_t most = int64_t(4 * (last - first) + 2) << core.fraction_bits;
    const auto safe = uint32_t(std::clamp<int64_t>((int64_t{1} << 32) - most, 0, 1 << 30));
    WholeRow is_unsafe = {};
    each_row([&](size_t row) {
      const BitsRow total = totals[row], magnitude = WholeRow(total) < 0 ? -total : total;
      is_unsafe |= magnitude >= safe;
      const auto whole = WholeRow(magnitude) & 0x3fffffff;
      const Row nearest = __builtin_convertvector(whole, Row);
      const WholeRow has_grown = __builtin_convertvector(nearest, WholeRow) > whole;
      const BitsRow bits = BitsRow(WholeRow(nearest) + has_grown) & ~0U << (23 - kept_bits());
      const Row sum = Row(bits | (total & 1U << 31)) / scales[row];
      std::memcpy(&accumulators[8 * row], &sum, sizeof sum);
    });
    return std::bit_cast<std::array<uint64_t, 4>>(is_unsafe) == std::array<uint64_t, 4>{};
  }
};

/// Adds a · b to `accumulators`, in blocks of `length` products. Sums in f16 round to nearest.
template <size_t size>
void add_products(const TensorCore& core, const Terms<size>& a, const Terms<size>& b, size_t length,
                  bool in_f16, Tile& accumulators) {
  for (size_t first = 0; first < size / 8; first += length) {
    Terms<64> c;
    c.values = accumulators;
    c.find_exponents(in_f16 ? -14 : -126);
    const Block<size> block{core, a, b, c, first, first + length};
    if (!in_f16 && block.sum_quickly(accumulators)) continue;
    for (size_t i = 0; i < accumulators.size(); ++i) {
      const double sum = block.exact_sum(i / 8, i % 8, in_f16 ? core.f16_floor : core.f32_floor);
      accumulators[i] =
          in_f16 ? widen<kHalf>(narrow<kHalf>({}, sum)) : truncated(sum, block.kept_bits());
    }
  }
}

}  // namespace heddle::sim
