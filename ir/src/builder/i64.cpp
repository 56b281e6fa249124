#include "heddle/ir/detail/i64.hpp"

#include "heddle/ir/detail/draft.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/op_table.hpp"

namespace heddle::detail::inline ir {
namespace {

/// An i64 as it is held. Only a position has an offset.
struct Held {
  Halves halves;
  Expr offset;
};

Held held(Expr value) {
  Builder& builder = value.builder();
  if (is_signed(value.type().scalar) && value.type() != i64)
    return {{cast(u32, value), bitcast(u32, cast(i32, value) >> 31)}};
  if (value.type() != i64) return {{cast(u32, value), builder.constant(u32, 0)}};
  const std::span<const Id> parts = Draft::of(builder).program.operands_of(value.id());
  return {{{builder, parts[0]}, {builder, parts[1]}},
          parts.size() > 2 ? Expr(builder, parts[2]) : Expr()};
}

Expr joined(const Halves& halves) { return join_halves(halves.low, halves.high); }

bool is_zero(Expr word) {
  return node_of(word).op == Opcode::constant && node_of(word).immediates[0] == 0;
}

/// A u32, or a constant that fits one. Otherwise empty.
Expr as_u32(Expr value) {
  const auto [halves, offset] = held(value);
  const bool is_constant = offset.empty() && node_of(halves.low).op == Opcode::constant;
  return value.type() == u32 || (is_constant && is_zero(halves.high)) ? halves.low : Expr();
}

Halves sum(const Halves& a, const Halves& b) {
  if (is_zero(a.low)) return {b.low, a.high + b.high};
  const Expr low = a.low + b.low;
  return {low, a.high + b.high + cast(u32, low < a.low)};
}

Halves negated(const Halves& a) { return {-a.low, ~a.high + cast(u32, a.low == 0)}; }

Halves product(const Halves& a, const Halves& b) {
  return {a.low * b.low, mul_high(a.low, b.low) + a.low * b.high + a.high * b.low};
}

Expr is_less(const Halves& a, const Halves& b) {
  return select(a.high == b.high, a.low < b.low, bitcast(i32, a.high) < bitcast(i32, b.high));
}

Halves either(Expr condition, const Halves& a, const Halves& b) {
  return {select(condition, a.low, b.low), select(condition, a.high, b.high)};
}

Expr is_negative(const Halves& a) { return bitcast(i32, a.high) < 0; }
Halves negated_if(Expr condition, const Halves& a) { return either(condition, negated(a), a); }

/// By a count that is taken mod 64. A shift to the right keeps the sign.
Halves shifted(Opcode op, const Halves& a, Expr count) {
  const Expr is_far = (count & 32) != 0;
  if (op == Opcode::shl) {
    const Expr low = a.low << count;
    return {select(is_far, 0, low), select(is_far, low, a.high << count | a.low >> 1 >> ~count)};
  }
  const auto high = [&](Expr by) { return bitcast(u32, bitcast(i32, a.high) >> by); };
  return {select(is_far, high(count), a.low >> count | a.high << 1 << ~count),
          select(is_far, high(31), high(count))};
}

/// A sum or a product. If one side is a position with an offset, so is the result where it can be.
Expr combine(Opcode op, Expr a, Expr b) {
  if (held(a).offset.empty() && !held(b).offset.empty()) std::swap(a, b);
  const auto [start, offset] = held(a);
  const Expr word = as_u32(b);
  if (offset.empty() || (op == Opcode::mul && word.empty()))
    return joined((op == Opcode::add ? sum : product)(halves_of(a), halves_of(b)));
  if (op == Opcode::mul) return offset_from(joined(product(start, halves_of(b))), offset * word);
  return word.empty() ? offset_from(joined(sum(start, halves_of(b))), offset)
                      : offset_from(joined(start), offset + word);
}

/// Long division, a bit at a time. It truncates, as for i32.
Expr divide(Opcode op, const Halves& dividend, Expr divisor) {
  const Expr negative = is_negative(dividend);
  const Halves magnitude = negated_if(negative, dividend);
  Halves quotient{magnitude.low, magnitude.high / divisor};
  Expr rest = magnitude.high % divisor;
  for (int bit = 0; bit < 32; ++bit) {
    const Expr doubled = rest << 1 | quotient.low >> 31;
    const Expr goes = (rest >> 31) != 0 || doubled >= divisor;
    rest = select(goes, doubled - divisor, doubled);
    quotient.low = quotient.low << 1 | cast(u32, goes);
  }
  return joined(negated_if(negative, op == Opcode::div ? quotient : halves_of(rest)));
}

/// The same for any divisor, in twice as many steps. Dividing by 0 gives -1, and leaves 0.
Expr divide(Opcode op, const Halves& dividend, const Halves& divisor) {
  const Halves step = negated_if(is_negative(divisor), divisor);
  const Halves back = negated(step);
  const auto doubled = [](const Halves& a, Expr bit) {
    return Halves{a.low << 1 | bit, a.high << 1 | a.low >> 31};
  };
  const Halves zero = halves_of(step.low.builder().constant(u32, 0));
  Halves quotient = negated_if(is_negative(dividend), dividend);
  Halves rest = zero;
  for (int bit = 0; bit < 64; ++bit) {
    rest = doubled(rest, quotient.high >> 31);
    const Expr goes = select(rest.high == step.high, rest.low >= step.low, rest.high > step.high);
    rest = either(goes, sum(rest, back), rest);
    quotient = doubled(quotient, cast(u32, goes));
  }
  const Expr by_zero = (step.low | step.high) == 0;
  if (op == Opcode::rem)
    return joined(either(by_zero, zero, negated_if(is_negative(dividend), rest)));
  const Expr differ = bitcast(i32, dividend.high ^ divisor.high) < 0;
  return joined(negated_if(differ && !by_zero, quotient));
}

/// What one lane takes from others.
Expr across_lanes(const Node& node, std::span<const Expr> operands) {
  const uint32_t width = node.immediates[0];
  Expr value = operands[0];
  if (node.op == Opcode::reduce_add) {
    for (uint32_t mask = 1; mask < width; mask *= 2)
      value = value + shuffle_xor(value, mask, width);
    return value;
  }
  const auto moved = [&](Expr word) {
    return node.op == Opcode::shuffle ? shuffle(word, operands[1], width)
                                      : shuffle_xor(word, node.immediates[1], width);
  };
  const Halves halves = halves_of(value);
  return joined({moved(halves.low), moved(halves.high)});
}

/// Its top 32 bits stand for the magnitude, with any lower ones in the last, so it rounds once.
Expr to_float(Scalar type, const Halves& value) {
  const Expr negative = is_negative(value);
  const auto [low, high] = negated_if(negative, value);
  const Expr gap = leading_zeros(high);
  const Expr top = high << gap | low >> 1 >> (31 - gap) | cast(u32, (low << gap) != 0);
  const Expr size =
      cast(f32, cast(type, select(high == 0, low, top))) * bitcast(f32, (127 + 32 - gap) << 23);
  return cast(type, select(negative, -size, size));
}

/// It truncates and saturates, and NaN gives 0.
Expr from_float(Expr value) {
  const Expr size = abs(value);
  const Expr high = cast(u32, size * 0x1p-32);
  const Halves magnitude{cast(u32, size - cast(f32, high) * 0x1p32), high};
  const Expr negative = value < 0;
  const Halves limit{select(negative, 0, UINT32_MAX), select(negative, 1U << 31, INT32_MAX)};
  return joined(either((high >> 31) != 0, limit, negated_if(negative, magnitude)));
}

Expr cast_i64(Scalar to, Expr value) {
  if (is_float(value.type().scalar)) return from_float(cast(f32, value));
  const Halves halves = halves_of(value);
  if (to == i64) return joined(halves);
  if (to == boolean) return (halves.low | halves.high) != 0;
  return is_float(to) ? to_float(to, halves) : cast(to, halves.low);
}

}  // namespace

Halves halves_of(Expr value) {
  const auto [halves, offset] = held(value);
  return offset.empty() ? halves : sum(halves, halves_of(offset));
}

Expr join_halves(Expr low, Expr high) {
  return emit(low.builder(), Opcode::pack, i64, {low, high});
}

std::vector<Expr> words_of_i64(Expr values) {
  std::vector<Expr> words;
  for (const Expr& value : unpack(values)) {
    const Halves halves = halves_of(value);
    words.insert(words.end(), {halves.low, halves.high});
  }
  return words;
}

Expr i64_of_words(std::span<const Expr> words) {
  std::vector<Expr> values;
  for (size_t i = 0; i < words.size(); i += 2)
    values.push_back(join_halves(words[i], words[i + 1]));
  return pack(values);
}

Expr offset_from(Expr start, Expr offset) {
  const auto [low, high] = halves_of(start);
  return emit(start.builder(), Opcode::pack, i64, {low, high, offset});
}

Position split_position(Expr position, uint32_t unit_bytes) {
  if (position.type() != i64) return {position};
  const auto [start, offset] = held(position);
  const auto [low, high] = product(start, halves_of(position.builder().constant(u32, unit_bytes)));
  const Expr rest = low % kBaseBytes / unit_bytes;
  return {offset.empty() ? rest : offset + rest,
          high * ((uint64_t{1} << 32) / kBaseBytes) + low / kBaseBytes};
}

Expr expand_i64(const Node& node, std::span<const Expr> operands) {
  const Opcode op = node.op;
  if (op == Opcode::cast) return cast_i64(node.type.scalar, operands[0]);
  if (node.type == i64 &&
      (op == Opcode::shuffle || op == Opcode::shuffle_xor || op == Opcode::reduce_add))
    return across_lanes(node, operands);
  const Expr a = operands[op == Opcode::select ? 1 : 0];
  const Expr b = operands.back();
  if (info(op).rule == Rule::shift && a.type() != i64)
    reject("only an i64 is shifted by an i64; cast the count first");
  if (!is_integer(a.type().scalar) || !is_integer(b.type().scalar))
    reject("{} takes an i64 only with an integer; cast it first", info(op).name);
  if (op == Opcode::add || op == Opcode::mul) return combine(op, a, b);
  const Halves left = halves_of(a);
  const Halves right = halves_of(b);
  switch (op) {
    case Opcode::sub: return joined(sum(left, negated(right)));
    case Opcode::neg: return joined(negated(left));
    case Opcode::div:
    case Opcode::rem:
      return as_u32(b).empty() ? divide(op, left, right) : divide(op, left, as_u32(b));
    case Opcode::bit_and: return joined({left.low & right.low, left.high & right.high});
    case Opcode::bit_or: return joined({left.low | right.low, left.high | right.high});
    case Opcode::bit_xor: return joined({left.low ^ right.low, left.high ^ right.high});
    case Opcode::bit_not: return joined({~left.low, ~left.high});
    case Opcode::shl:
    case Opcode::shr: return joined(shifted(op, left, right.low));
    case Opcode::min: return joined(either(is_less(left, right), left, right));
    case Opcode::max: return joined(either(is_less(left, right), right, left));
    case Opcode::select: return joined(either(operands[0], left, right));
    case Opcode::eq: return left.low == right.low && left.high == right.high;
    case Opcode::ne: return left.low != right.low || left.high != right.high;
    case Opcode::lt: return is_less(left, right);
    case Opcode::le: return !is_less(right, left);
    default: reject("{} does not take i64; cast it first", info(op).name);
  }
}

}  // namespace heddle::detail::inline ir
