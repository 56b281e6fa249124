#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "heddle/ir/detail/draft.hpp"
#include "heddle/tensor/format.hpp"

namespace heddle::detail::inline tensor {

/// Null if the text does not start with a scheme's value type. Fails if the rest is wrong.
std::shared_ptr<const Format> parse_scheme(std::string_view text);
std::vector<std::string> scheme_value_names();

std::vector<std::shared_ptr<const Format>> gguf_formats();
std::vector<std::shared_ptr<const Format>> grid_formats();
std::shared_ptr<const Format> tq1_0_format();
std::shared_ptr<const Format> scaled_nvfp4_format();
/// Null if the text does not start with `mlxN/` or `nf4/`. Fails if the rest is wrong.
std::shared_ptr<const Format> parse_planar_format(std::string_view text);
std::shared_ptr<const Format> mlc_format(uint32_t bits);
/// Null if the text does not start with `awq`, `gptq4` or `gptq8`. Fails if the rest is wrong.
std::shared_ptr<const Format> parse_layer_format(std::string_view text);

/// The `index`-th small float of a word, as an f32.
Expr float_field(Scheme::Value value, Expr word, uint32_t index);
/// The same on the host, given its code.
float float_value(Scheme::Value value, uint32_t code);
/// A scale's bits, which are a u32, as an f32. Empty for `none`.
Expr widened_scale(Encoding::Scale scale, Expr bits);
/// The same on the host, where `none` is 1.
float scale_from_bits(Encoding::Scale scale, uint32_t bits);
uint32_t bits_of_scale(Encoding::Scale scale);

/// Appends the low bytes of `bits`, least significant first.
inline void append_bits(std::vector<std::byte>& bytes, uint32_t bits, uint32_t size) {
  for (uint32_t i = 0; i < size; ++i) bytes.push_back(std::byte(bits >> (8 * i)));
}

/// A scalar's bits, as a u32.
inline Expr bits_of(Expr value) { return join_word(std::span(&value, 1)); }

/// The `bits`-wide field at bit `first` of a word, as a signed number.
inline Expr signed_field(Expr word, Expr first, uint32_t bits) {
  return bitcast(i32, word << (word.builder().constant(u32, 32 - bits) - first)) >> (32 - bits);
}

}  // namespace heddle::detail::inline tensor
