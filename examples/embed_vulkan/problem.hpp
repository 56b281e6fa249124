// The example's numbers, and the answer worked out on the host without heddle.
#pragma once

#include <array>
#include <cstdint>
#include <random>
#include <vector>

/// Every value and sum is a multiple of 1/8 that a float holds, so the answer is exact.
struct Problem {
  static constexpr size_t kRows = 4, kInputs = 256, kOutputs = 96;

  /// GGUF's `q4_0`: 32 weights, each (code - 8) * scale. Low nibbles hold the first 16 codes.
  struct Block {
    uint16_t scale;  ///< The bits of an f16.
    std::array<uint8_t, 16> codes;
  };
  static constexpr uint16_t kQuarter = 0x3400, kHalf = 0x3800;

  explicit Problem(uint32_t seed) {
    std::mt19937 random(seed);
    for (float& value : x) value = float(random() % 9) - 4;
    for (Block& block : w) {
      block.scale = random() % 2 == 0 ? kQuarter : kHalf;
      for (uint8_t& pair : block.codes) pair = uint8_t(random());
    }
  }

  float weight(size_t output, size_t input) const {
    const Block& block = w[(output * kInputs + input) / 32];
    const int code = block.codes[input % 16] >> (input % 32 < 16 ? 0 : 4) & 15;
    return float(code - 8) * (block.scale == kQuarter ? 0.25F : 0.5F);
  }

  /// ((2x + 1) · wᵀ) / 2 - 3
  std::vector<float> answer() const {
    std::vector<float> y(kRows * kOutputs, -3);
    for (size_t i = 0; i < y.size(); ++i) {
      for (size_t k = 0; k < kInputs; ++k)
        y[i] += (2 * x[i / kOutputs * kInputs + k] + 1) * weight(i % kOutputs, k) / 2;
    }
    return y;
  }

  std::vector<float> x = std::vector<float>(kRows * kInputs);
  std::vector<Block> w = std::vector<Block>(kOutputs * kInputs / 32);
};
