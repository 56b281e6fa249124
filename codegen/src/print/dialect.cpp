#include "print/dialect.hpp"

#include <bit>
#include <cmath>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/op_table.hpp"
#include "heddle/support/strings.hpp"

namespace heddle::detail::inline codegen {

std::string list(std::span<const Code> codes) {
  std::string text;
  for (const Code& code : codes) text += (text.empty() ? "" : ", ") + code.text;
  return text;
}

std::string Dialect::type_name(Type type) const {
  if (type.is_vector() || type.is_fragment()) return vector_type(type);
  return type == boolean ? "bool" : type == f32 ? "float" : type == i32 ? "int" : "uint";
}

Code Dialect::literal(Scalar type, uint32_t bits) const {
  const bool negative = int32_t(bits) < 0;
  if (type == boolean) return {bits != 0 ? "true" : "false"};
  if (type == i32)
    return {bits == 0x80000000 ? "-2147483647 - 1" : fmt::format("{}", int32_t(bits)), negative};
  if (type != f32)
    return {bits < 1U << 24 ? fmt::format("{}u", bits) : fmt::format("0x{:08x}u", bits)};
  const auto value = std::bit_cast<float>(bits);
  if (bits != 0 && !std::isnormal(value)) return {float_from_bits(bits)};
  // Nine digits survive a compiler that rounds to double first, which the shortest form may not.
  const std::string digits = fmt::format("{:.9g}", value);
  return {digits + (digits.find_first_of(".e") == std::string::npos ? ".0f" : "f"), negative};
}

std::string Dialect::array_declaration(size_t buffer) const {
  const BufferDecl& array = program_.buffers[buffer];
  uint32_t count = program_.nodes[array.count].immediates[0];
  // GLSL cannot align an array, so each ends where the next may start: at a multiple of 16 bytes.
  if (array.space == Space::workgroup) count = (count + 3) / 4 * 4;
  const std::string text =
      fmt::format("{} {}[{}]", type_name(array.type), names_.buffers[buffer], count);
  std::vector<std::string> values;
  for (const uint32_t bits : array.values) values.push_back(literal(array.type, bits).text);
  return values.empty() ? text + ";" : fmt::format("{} = {{{}}};", text, join(values));
}

std::string Dialect::array_element(const Node& node, const Code& position) const {
  return fmt::format("{}[{}]", names_.buffers[node.immediates[0]],
                     is_atomic(node.op) ? position.tight() + " >> 2" : position.text);
}

std::string Dialect::byte_terms(const Node& node, const Code& position) {
  const std::string offset = position.text == "0u" ? "" : " + " + position.tight();
  return node.immediates[2] == 0 ? offset : fmt::format("{} + {}u", offset, node.immediates[2]);
}

}  // namespace heddle::detail::inline codegen
