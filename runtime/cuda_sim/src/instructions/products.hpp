// What mma.sync and wgmma share: a product of 8 columns.
//
// Every operand of an mma is made of blocks of 8 rows by 16 bytes, a register to a block. Lane l
// holds word l % 4 of row l / 4. B is held transposed, and A's blocks go down before they go along.
// C has two neighbouring columns of row l / 4 in lane l, for each 8 rows.
#pragma once

#include <algorithm>
#include <cstring>

#include "instructions/floats.hpp"
#include "instructions/lanewise.hpp"

namespace heddle::sim {

inline constexpr uint32_t kRowBytes = 16;

inline Lanes transposed(const Lanes& block) {
  const auto in = std::bit_cast<std::array<uint16_t, 64>>(block);
  std::array<uint16_t, 64> out;
  for (uint32_t row = 0; row < 8; ++row)
    for (uint32_t column = 0; column < 8; ++column) out[row * 8 + column] = in[column * 8 + row];
  return std::bit_cast<Lanes>(out);
}

using Floats = std::array<float, kLanes>;
/// A register's elements, from its low bits up.
using Elements = std::array<Floats, 4>;

enum class Element : uint8_t { f16, bf16, tf32, s8, u8, e4m3, e5m2 };
enum class Sum : uint8_t { f32, f16, s32 };

template <uint32_t count>
void split(const Lanes& words, Elements& elements, const auto& value_of) {
  for (uint32_t i = 0; i < count; ++i)
    for (uint32_t lane = 0; lane < kLanes; ++lane)
      elements[i][lane] = value_of(words[lane] >> i * (32 / count));
}

/// Floats hold every element and every product exactly, and integer sums too: they are below 2²⁴.
template <uint32_t count>
void unpack(Element type, const Lanes& words, Elements& to) {
  if constexpr (count == 1) {
    split<1>(words, to, [](uint32_t x) { return widen<kTensorFloat>(x >> 13); });
  } else if constexpr (count == 2) {
    if (type == Element::f16) split<2>(words, to, [](uint32_t x) { return widen<kHalf>(x); });
    if (type == Element::bf16) split<2>(words, to, [](uint32_t x) { return widen<kBrain>(x); });
  } else if (type == Element::s8 || type == Element::u8) {
    split<4>(words, to,
             [&](uint32_t x) { return float(int32_t(extend(x, 8, type == Element::s8))); });
  } else {
    split<4>(words, to,
             [&](uint32_t x) { return type == Element::e4m3 ? widen<kE4m3>(x) : widen<kE5m2>(x); });
  }
}

/// An mma's form, which is its `choice`.
struct Product {
  Element a;
  Element b;
  Sum sum;
  uint8_t row_blocks;
};

/// Adds the products for 8 rows to C. They are the even columns, and the odd ones.
inline void accumulate(Mode mode, const std::array<Floats, 2>& products, const Lanes& first,
                       const Lanes& second, Lanes* result) {
  const Sum sum = std::bit_cast<Product>(mode.choice).sum;
  if (sum == Sum::f16) {
    for (uint32_t lane = 0; lane < kLanes; ++lane)
      (*result)[lane] = narrow<kHalf>({}, products[0][lane] + widen<kHalf>(first[lane])) |
                        narrow<kHalf>({}, products[1][lane] + widen<kHalf>(first[lane] >> 16))
                            << 16;
    return;
  }
  for (uint32_t j = 0; j < 2; ++j) {
    const Lanes& c = j == 0 ? first : second;
    if (sum == Sum::f32)
      for (uint32_t lane = 0; lane < kLanes; ++lane)
        put(&result[j], lane, canonical(products[j][lane] + get<float>(&c, lane)));
    else if (!mode.saturate)
      for (uint32_t lane = 0; lane < kLanes; ++lane)
        result[j][lane] = uint32_t(int32_t(products[j][lane])) + c[lane];
    else
      for (uint32_t lane = 0; lane < kLanes; ++lane)
        result[j][lane] = uint32_t(std::clamp<int64_t>(
            int64_t(products[j][lane]) + int32_t(c[lane]), INT32_MIN, INT32_MAX));
  }
}

/// Columns 0, 2, 4, 6, 1, 3, 5, 7, so that each half is four lanes of a register of C.
using Row = float __attribute__((vector_size(32)));

/// With `count` elements in a register, and `depth` blocks along K. `operand` numbers the registers
/// as an mma lists them: D, A, B and C.
template <uint32_t count, uint32_t depth>
void multiply_blocks(Mode mode, const auto& operand) {
  const auto form = std::bit_cast<Product>(mode.choice);
  const uint32_t block_sums = form.sum == Sum::f16 ? 1 : 2;
  const uint32_t first_a = form.row_blocks * block_sums;
  const uint32_t first_b = first_a + form.row_blocks * depth;
  const uint32_t first_c = first_b + depth;
  Elements elements;
  Row b[depth][count][4];
  for (uint32_t k = 0; k < depth; ++k) {
    unpack<count>(form.b, operand(first_b + k), elements);
    for (uint32_t i = 0; i < count; ++i) {
      for (uint32_t word = 0; word < 4; ++word) {
        const float* const x = &elements[i][word];
        b[k][i][word] = Row{x[0], x[8], x[16], x[24], x[4], x[12], x[20], x[28]};
      }
    }
  }
  std::array<Lanes, 4> results;
  for (uint32_t block = 0; block < form.row_blocks; ++block) {
    Row rows[8] = {};
    for (uint32_t k = 0; k < depth; ++k) {
      unpack<count>(form.a, operand(first_a + k * form.row_blocks + block), elements);
      for (uint32_t i = 0; i < count; ++i)
#pragma GCC unroll 32
        for (uint32_t at = 0; at < kLanes; ++at)
          rows[at % 8] += elements[i][at % 8 * 4 + at / 8] * b[k][i][at / 8];
    }
    std::array<Floats, 2> products;
#pragma GCC unroll 16
    for (uint32_t at = 0; at < 16; ++at)
      std::memcpy(&products[at % 2][at / 2 * 4], reinterpret_cast<const char*>(rows) + 16 * at, 16);
    const uint32_t c = first_c + block * block_sums;
    accumulate(mode, products, operand(c), operand(c + block_sums - 1),
               &results[block * block_sums]);
  }
  for (uint32_t i = 0; i < first_a; ++i) operand(i) = results[i];
}

inline void take_whole_warp(Decoder& in) {
  in.take_one({"sync"});
  in.take_one({"aligned"});
  in.out.flow = Flow::collective;
}

inline Element element_of(const Type& type) {
  constexpr std::array<std::string_view, 7> kNames = {"f16", "bf16", "tf32", "s8",
                                                      "u8",  "e4m3", "e5m2"};
  const auto found = std::ranges::find(kNames, type.name);
  if (found == kNames.end()) refuse("mma on .{} is not modelled", type.name);
  return Element(found - kNames.begin());
}

inline Sum sum_of(const Type& d, const Type& a, const Type& b, const Type& c) {
  const bool match =
      a.bits == 8 ? b.bits == 8 && a.is_integer() == b.is_integer() : a.name == b.name;
  if (match && c.name == d.name) {
    if (a.is_integer() && d.name == "s32") return Sum::s32;
    if (!a.is_integer() && d.name == "f32") return Sum::f32;
    if ((a.name == "f16" || a.name.starts_with('e')) && d.name == "f16") return Sum::f16;
  }
  refuse("mma has no form .{}.{}.{}.{}", d.name, a.name, b.name, c.name);
}

}  // namespace heddle::sim
