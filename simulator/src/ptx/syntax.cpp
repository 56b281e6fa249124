#include "ptx/syntax.hpp"

#include <algorithm>
#include <bit>

#include "fault.hpp"

namespace heddle::sim {

std::optional<Type> find_type(std::string_view name) {
  using enum Type::Kind;
  // clang-format off
  static constexpr Type kTypes[] = {
      {"b32", untyped, 32}, {"b64", untyped, 64}, {"b16", untyped, 16}, {"b8", untyped, 8},
      {"u32", unsigned_integer, 32}, {"u64", unsigned_integer, 64},
      {"u16", unsigned_integer, 16}, {"u8", unsigned_integer, 8},
      {"s32", signed_integer, 32}, {"s64", signed_integer, 64},
      {"s16", signed_integer, 16}, {"s8", signed_integer, 8},
      {"f32", floating, 32}, {"f64", floating, 64}, {"tf32", floating, 32},
      {"f16", floating, 16}, {"f16x2", floating, 32},
      {"bf16", floating, 16}, {"bf16x2", floating, 32},
      {"e4m3", floating, 8}, {"e4m3x2", floating, 16},
      {"e5m2", floating, 8}, {"e5m2x2", floating, 16},
      {"pred", predicate, 1}};
  // clang-format on
  const Type* found = std::ranges::find(kTypes, name, &Type::name);
  return found == std::end(kTypes) ? std::nullopt : std::optional(*found);
}

std::string quote_line(std::string_view text, uint32_t line) {
  for (uint32_t i = 1; i < line; ++i) text.remove_prefix(text.find('\n') + 1);
  std::string words;
  for (const char c : text.substr(0, std::min<size_t>(text.find('\n'), 300))) {
    const bool is_blank = static_cast<unsigned char>(c) <= ' ';
    if (!is_blank)
      words += c;
    else if (!words.empty() && words.back() != ' ')
      words += ' ';
  }
  return fmt::format("PTX line {} `{}`", line, words);
}

uint64_t literal_bits(const Operand& literal, const Type& type) {
  const bool is_f32 = literal.kind == Operand::f32;
  if (literal.kind == Operand::integer && type.kind != Type::floating)
    return type.kind == Type::predicate ? literal.value != 0 : literal.value;
  if (is_f32 || literal.kind == Operand::f64) {
    if (!type.is_integer() && type.bits == (is_f32 ? 32 : 64)) return literal.value;
    if (type.name == "f32")
      return std::bit_cast<uint32_t>(float(std::bit_cast<double>(literal.value)));
    if (type.name == "f64")
      return std::bit_cast<uint64_t>(double(std::bit_cast<float>(uint32_t(literal.value))));
  }
  refuse("an operand is no .{} value", type.name);
}

}  // namespace heddle::sim
