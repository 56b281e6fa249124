#include "heddle/ir/expr.hpp"

#include <algorithm>

#include "heddle/ir/detail/draft.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/i64.hpp"
#include "heddle/ir/detail/op_table.hpp"

namespace heddle {

using detail::apply;
using detail::Draft;
using detail::emit;
using detail::Node;
using detail::Opcode;
using detail::reject;

namespace {

Builder& builder_of(std::span<const Expr> operands, Opcode op) {
  for (const Expr& operand : operands) {
    if (!operand.is_literal()) return operand.builder();
  }
  reject("{} needs an operand that is not a bare number; make one with Builder::constant",
         detail::info(op).name);
}

/// The type of the first operand that has one of its own, else the type that the literals need.
Scalar common_type(std::span<const Expr> operands) {
  Scalar type = operands.front().type().scalar;
  for (const Expr& operand : operands) {
    if (!operand.is_literal()) return operand.type().scalar;
    if (operand.type() == f32 || (operand.type() == i32 && type != f32))
      type = operand.type().scalar;
  }
  return type;
}

void give_type(Builder& builder, std::span<Expr> operands, Scalar type) {
  for (Expr& operand : operands) {
    if (operand.is_literal()) operand = builder.constant(type, operand);
  }
}

Expr on_scalars(Builder& builder, const Node& node, std::span<const Expr> operands) {
  const auto is_i64 = [](const Expr& operand) { return operand.type() == i64; };
  return node.type == i64 || std::ranges::any_of(operands, is_i64)
             ? detail::expand_i64(node, operands)
             : emit(builder, node, operands);
}

/// Emits `node` for each element of the vectors among `operands`. Scalars serve every element.
Expr elementwise(Builder& builder, const Node& node, std::span<const Expr> operands) {
  uint32_t length = 1;
  for (const Expr& operand : operands) {
    if (!operand.type().is_vector()) continue;
    if (length > 1 && operand.type().cols != length) {
      reject("{} was given vectors of {} and {} elements", detail::info(node.op).name, length,
             operand.type().cols);
    }
    length = operand.type().cols;
  }
  if (length == 1) return on_scalars(builder, node, operands);
  std::vector<Expr> results;
  for (uint32_t i = 0; i < length; ++i) {
    std::vector<Expr> scalars;
    for (const Expr& operand : operands)
      scalars.push_back(operand.type().is_vector() ? operand[i] : operand);
    results.push_back(on_scalars(builder, node, scalars));
  }
  return pack(results);
}

Expr convert(Opcode op, Scalar type, Expr value) {
  if (value.type().scalar == type) return value;
  const std::array operands = {value};
  return elementwise(builder_of(operands, op), {op, 0, type}, operands);
}

Expr across_lanes(Opcode op, std::initializer_list<Expr> operands, uint32_t width,
                  uint32_t mask = 0) {
  const Expr value = *operands.begin();
  return elementwise(value.builder(), {op, 0, value.type().scalar, {width, mask}},
                     std::span(operands.begin(), operands.size()));
}

}  // namespace

Expr detail::apply(Opcode op, std::initializer_list<Expr> operands, uint8_t flags) {
  std::array<Expr, 3> storage;
  const std::span typed(storage.begin(), std::ranges::copy(operands, storage.begin()).out);
  Builder& builder = builder_of(typed, op);
  const Rule rule = info(op).rule;
  const std::span alike = op == Opcode::select  ? typed.subspan(1)
                          : rule == Rule::shift ? typed.first(1)
                                                : typed;
  const Scalar type = common_type(alike);
  give_type(builder, alike, type);
  if (rule == Rule::shift && type == i64) give_type(builder, typed, u32);
  if (rule == Rule::shift && typed[1].type().scalar == i32 && !typed[1].is_literal())
    typed[1] = bitcast(u32, typed[1]);
  return elementwise(builder, {op, flags, rule == Rule::predicate ? boolean : type}, typed);
}

Builder& Expr::builder() const {
  if (builder_ == nullptr)
    reject("this Expr is {}, so it has no builder", empty() ? "empty" : "a bare number");
  return *builder_;
}

Type Expr::type() const { return is_literal() ? literal_type_ : detail::node_of(*this).type; }

Expr Expr::operator[](uint32_t index) const {
  if (index == 0 && type().is_scalar()) return *this;
  const Program& program = Draft::of(builder()).program;
  if (detail::node_of(*this).op == Opcode::pack && index < type().cols)
    return {*builder_, program.operands_of(id_)[index]};
  return emit(*builder_, Opcode::extract, type().scalar, {*this}, {index});
}

Expr Expr::named(std::string_view name) const {
  if (is_literal()) return *this;
  detail::node_of(*this).name = Draft::of(builder()).intern(name);
  return *this;
}

Expr operator+(Expr a, Expr b) { return apply(Opcode::add, {a, b}); }
Expr operator-(Expr a, Expr b) { return apply(Opcode::sub, {a, b}); }
Expr operator*(Expr a, Expr b) { return apply(Opcode::mul, {a, b}); }
Expr operator/(Expr a, Expr b) { return apply(Opcode::div, {a, b}); }
Expr operator%(Expr a, Expr b) { return apply(Opcode::rem, {a, b}); }
Expr operator-(Expr a) { return apply(Opcode::neg, {a}); }
Expr operator&(Expr a, Expr b) { return apply(Opcode::bit_and, {a, b}); }
Expr operator|(Expr a, Expr b) { return apply(Opcode::bit_or, {a, b}); }
Expr operator^(Expr a, Expr b) { return apply(Opcode::bit_xor, {a, b}); }
Expr operator~(Expr a) { return apply(Opcode::bit_not, {a}); }
Expr operator<<(Expr a, Expr count) { return apply(Opcode::shl, {a, count}); }
Expr operator>>(Expr a, Expr count) { return apply(Opcode::shr, {a, count}); }
Expr operator==(Expr a, Expr b) { return apply(Opcode::eq, {a, b}); }
Expr operator!=(Expr a, Expr b) { return apply(Opcode::ne, {a, b}); }
Expr operator<(Expr a, Expr b) { return apply(Opcode::lt, {a, b}); }
Expr operator<=(Expr a, Expr b) { return apply(Opcode::le, {a, b}); }
Expr operator>(Expr a, Expr b) { return b < a; }
Expr operator>=(Expr a, Expr b) { return b <= a; }
Expr operator&&(Expr a, Expr b) { return cast(boolean, a) & cast(boolean, b); }
Expr operator||(Expr a, Expr b) { return cast(boolean, a) | cast(boolean, b); }
Expr operator!(Expr a) { return ~cast(boolean, a); }

Expr select(Expr condition, Expr if_true, Expr if_false) {
  return apply(Opcode::select, {condition, if_true, if_false});
}
Expr min(Expr a, Expr b) { return apply(Opcode::min, {a, b}); }
Expr max(Expr a, Expr b) { return apply(Opcode::max, {a, b}); }
Expr clamp(Expr value, Expr low, Expr high) { return min(max(value, low), high); }
Expr abs(Expr a) { return apply(Opcode::abs, {a}); }
Expr ceil_div(Expr a, Expr b) { return a / b + min(a % b, 1); }
Expr mul_high(Expr a, Expr b) { return apply(Opcode::mul_high, {a, b}); }
Expr popcount(Expr a) { return apply(Opcode::popcount, {a}); }
Expr leading_zeros(Expr a) { return apply(Opcode::leading_zeros, {a}); }

Expr detail::join_word(std::span<const Expr> parts) {
  Expr word;
  uint32_t at = 0;
  for (const Expr& part : parts) {
    const uint32_t size = size_of(part.type().scalar);
    const Expr bits = cast(u32, bitcast(size == 1 ? u8 : size == 2 ? u16 : u32, part));
    word = at == 0 ? bits : word | bits << (8 * at);
    at += size;
  }
  return word;
}

Expr dot4(Expr a, Expr b, Expr sum) {
  for (const Expr& bytes : {a, b}) {
    if (bytes.type() != Type::vector(i8, 4) && bytes.type() != Type::vector(u8, 4))
      detail::reject("dot4 takes i8x4 or u8x4, not {}", bytes.type());
  }
  if (b.type().scalar == i8) std::swap(a, b);
  const auto word = [](Expr bytes) {
    return bitcast(bytes.type().scalar == i8 ? i32 : u32, detail::join_word(unpack(bytes)));
  };
  return emit(a.builder(), a.type() == b.type() ? Opcode::dot4 : Opcode::dot4_mixed, i32,
              {word(a), word(b), a.builder().constant(i32, sum)});
}

Expr cast(Scalar type, Expr value) { return convert(Opcode::cast, type, value); }
Expr bitcast(Scalar type, Expr value) { return convert(Opcode::bitcast, type, value); }

Expr fma(Expr a, Expr b, Expr c) { return apply(Opcode::fma, {a, b, c}); }
Expr is_nan(Expr a) { return apply(Opcode::is_nan, {a}); }
Expr sqrt(Expr a) { return apply(Opcode::sqrt, {a}); }
Expr rsqrt(Expr a) { return apply(Opcode::rsqrt, {a}); }
Expr exp(Expr a) { return apply(Opcode::exp, {a}); }
Expr exp2(Expr a) { return apply(Opcode::exp2, {a}); }
Expr log(Expr a) { return apply(Opcode::log, {a}); }
Expr log2(Expr a) { return apply(Opcode::log2, {a}); }
Expr tanh(Expr a) { return apply(Opcode::tanh, {a}); }
Expr erf(Expr a) { return apply(Opcode::erf, {a}); }
Expr sin(Expr a) { return apply(Opcode::sin, {a}); }
Expr cos(Expr a) { return apply(Opcode::cos, {a}); }
Expr floor(Expr a) { return apply(Opcode::floor, {a}); }
Expr ceil(Expr a) { return apply(Opcode::ceil, {a}); }
Expr trunc(Expr a) { return apply(Opcode::trunc, {a}); }
Expr round(Expr a) { return apply(Opcode::round, {a}); }

Expr strict_add(Expr a, Expr b) { return apply(Opcode::add, {a, b}, Node::kStrict); }
Expr strict_sub(Expr a, Expr b) { return apply(Opcode::sub, {a, b}, Node::kStrict); }
Expr strict_mul(Expr a, Expr b) { return apply(Opcode::mul, {a, b}, Node::kStrict); }
Expr strict_div(Expr a, Expr b) { return apply(Opcode::div, {a, b}, Node::kStrict); }

Expr in_order(Expr value) {
  if (value.is_literal()) return value;
  Node& node = detail::node_of(value);
  if (detail::is_arithmetic(node.op)) node.flags |= Node::kOrdered;
  return value;
}

Expr pack(std::span<const Expr> elements) {
  if (elements.size() == 1) return elements[0];
  Builder& builder = builder_of(elements, Opcode::pack);
  const Scalar type = common_type(elements);
  std::vector<Expr> typed(elements.begin(), elements.end());
  give_type(builder, typed, type);
  return emit(builder, {Opcode::pack, 0, Type::vector(type, uint32_t(typed.size()))}, typed);
}

std::vector<Expr> unpack(Expr vector) {
  if (!vector.type().is_vector()) return {vector};
  std::vector<Expr> elements(vector.type().cols);
  for (uint32_t i = 0; i < elements.size(); ++i) elements[i] = vector[i];
  return elements;
}

Expr shuffle(Expr value, Expr lane, uint32_t width) {
  return across_lanes(Opcode::shuffle, {value, lane}, width);
}
Expr shuffle_xor(Expr value, uint32_t mask, uint32_t width) {
  return across_lanes(Opcode::shuffle_xor, {value}, width, mask);
}
Expr reduce_add(Expr value, uint32_t width) {
  return across_lanes(Opcode::reduce_add, {value}, width);
}
Expr reduce_min(Expr value, uint32_t width) {
  return across_lanes(Opcode::reduce_min, {value}, width);
}
Expr reduce_max(Expr value, uint32_t width) {
  return across_lanes(Opcode::reduce_max, {value}, width);
}

}  // namespace heddle
