// Scalar arithmetic and conversions.
#include <algorithm>
#include <bit>

#include "float_probe.hpp"
#include "heddle/ir/detail/draft.hpp"
#include "heddle/ir/detail/evaluate.hpp"
#include "heddle/ir/detail/op_table.hpp"
#include "program_writer.hpp"

namespace heddle::detail::inline conformance {
namespace {

Scalar unsigned_of(Scalar type) { return size_of(type) == 1 ? u8 : size_of(type) == 2 ? u16 : u32; }

uint32_t edgy_half(Random& random) {
  const uint32_t sign = random.below(2) << 15;
  return sign | random.pick({0U, 1U, 0x3ffU, 0x400U, 0x3c00U, 0x7bffU, 0x7c00U, 0x7c01U, 0x7e00U,
                             0x7fU, 0x80U, 0x7f7fU, 0x7f80U, 0x7fffU});
}

}  // namespace

uint32_t edgy_word(Random& random) {
  const uint32_t any = random.word();
  const uint32_t nudge = random.below(3) - 1;
  const uint32_t sign = any & 0x80000000;
  switch (random.below(10)) {
    case 0: return any % 9;
    case 1: return any % 80 - 40;
    case 2: return (1U << any % 32) + nudge;
    case 3: return 0 - (1U << any % 32) + nudge;
    case 4: {
      const uint32_t high = edgy_half(random);
      return high << 16 | edgy_half(random);
    }
    case 5: return std::bit_cast<uint32_t>(float(any % 1200) / 4) | sign;
    case 6:
      return (std::bit_cast<uint32_t>(random.pick(
                  {0x1p-149F, 0x1p-126F, 0x1p-25F, 0x1p-14F, 0.5F, 1.0F, 128.0F, 256.0F, 32768.0F,
                   65520.0F, 0x1p16F, 0x1p23F, 0x1p31F, 0x1p32F, 0x1.fffffep127F})) +
              nudge) |
             sign;
    // Moderate floats, half of them ties when narrowed.
    case 7: return sign | (100 + any % 50) << 23 | (random.word() & 0x7ff000);
    case 8: return sign | (118 + any % 16) << 23 | (random.word() & 0x7fffff);
    default: return any;
  }
}

ProgramWriter::Value ProgramWriter::constant(Scalar type) {
  const uint32_t bits = edgy_word(random_);
  return {constant_bits(builder_, type, type == boolean ? bits & 1 : extend(type, bits)), true};
}

ProgramWriter::Value ProgramWriter::pick(Scalar type) {
  if (random_.one_in(6)) return constant(type);
  // The latest values are the likeliest, which makes long chains.
  for (size_t i = values_.size(); i-- > 0;) {
    if (values_[i].expr.type() == type && random_.one_in(2)) return values_[i];
  }
  const Value other = random_.pick(values_);
  const Scalar from = other.expr.type().scalar;
  if (type == boolean && is_integer(from))
    return {(cast(u32, other.expr) & 1U << random_.below(3)) == 0, other.uniform};
  if (type != boolean && from != boolean && size_of(type) == size_of(from))
    return {bitcast(type, settled(other.expr)), other.uniform};
  return {cast(type, other.expr), other.uniform};
}

void ProgramWriter::keep(Value value) {
  for (const Expr& element : unpack(value.expr)) {
    values_.push_back({random_.one_in(16) ? in_order(element) : element, value.uniform});
    if (!random_.one_in(3)) observe(element);
  }
}

void ProgramWriter::observe(Expr value) {
  const Scalar type = value.type().scalar;
  const Expr bits = cast(u32, is_float(type) ? bitcast(unsigned_of(type), settled(value)) : value);
  results_->store(guard([&] { return self_ * kResultSlots + observed_++ % kResultSlots; }), bits);
}

Expr ProgramWriter::guard(const std::function<Expr()>& make) {
  Expr made;
  builder_.region(kGuard, [&] { made = make(); });
  return made;
}

Expr ProgramWriter::settled(Expr value) {
  const Scalar type = value.type().scalar;
  if (!is_float(type)) return value;
  return guard([&] {
    const uint32_t infinity = to_bits(type, std::numeric_limits<double>::infinity());
    const uint32_t magnitude = ~0U >> (33 - 8 * size_of(type));
    const Expr bits = cast(u32, bitcast(unsigned_of(type), value));
    return bitcast(type,
                   cast(unsigned_of(type), select((bits & magnitude) > infinity, magnitude, bits)));
  });
}

ProgramWriter::Value ProgramWriter::below(uint32_t limit) {
  const Value any = pick(u32);
  const uint32_t way = random_.below(4);
  return {guard([&] {
            if (way == 0) return min(any.expr, limit - 1);
            return way == 1 ? any.expr & (std::bit_floor(limit) - 1) : any.expr % limit;
          }),
          any.uniform};
}

Expr ProgramWriter::small_float(Expr word) {
  const uint32_t shift = random_.below(3) * 4;
  return cast(f32, bitcast(i32, word >> shift & 15) - 7);
}

void ProgramWriter::integer_arithmetic() {
  using enum Opcode;
  const Opcode op = random_.pick({add,     add, sub, mul, mul_high, div,           div,    rem,
                                  rem,     neg, abs, min, max,      bit_and,       bit_or, bit_xor,
                                  bit_not, shl, shr, shr, popcount, leading_zeros, dot4});
  if (op == dot4) {
    std::array<Expr, 2> bytes;
    for (Expr& vector : bytes) {
      const Scalar type = random_.pick({i8, u8});
      const Expr word = pick(u32).expr;
      vector =
          heddle::cast(type, heddle::pack(std::array{word, word >> 8, word >> 16, word >> 24}));
    }
    return keep({heddle::dot4(bytes[0], bytes[1], pick(i32).expr)});
  }
  Scalar type = random_.pick({i32, u32});
  if ((info(op).accepts & only(type)) == 0) type = type == i32 ? u32 : i32;
  const Value a = pick(type);
  if (info(op).arity == 1) return keep({apply(op, {a.expr}), a.uniform});
  const Scalar other = info(op).rule == Rule::shift ? u32 : type;
  const Value b = random_.one_in(3) ? this->constant(other) : pick(other);
  keep({apply(op, {a.expr, b.expr}), a.uniform && b.uniform});
}

/// Chains with small constants, which is what most of the simplifier's rules are for.
void ProgramWriter::address_arithmetic() {
  using enum Opcode;
  const Scalar type = random_.one_in(4) ? i32 : u32;
  const uint32_t limit = random_.one_in(2) ? random_.between(1, 300) : edgy_word(random_);
  Value value = random_.one_in(3) ? pick(u32) : below(std::max(limit, 1U));
  value.expr = heddle::cast(type, value.expr);
  const uint32_t widest = random_.one_in(3) ? 32 : 7;
  Opcode op = add;
  for (uint32_t count = random_.between(2, 6); count > 0; --count) {
    if (random_.one_in(8))
      value.expr = heddle::cast(type, heddle::cast(random_.pick({i8, u8, i16, u16}), value.expr));
    if (!random_.one_in(5))
      op = random_.pick({add, add, sub, mul, mul, div, rem, shl, shr, bit_and, bit_or, min, max});
    const uint32_t power = 1U << random_.below(widest);
    const uint32_t odd = random_.pick({1U, 1U, 3U, 9U});
    const uint32_t bits = op == shl || op == shr ? std::countr_zero(power)
                          : op == bit_and        ? power - odd
                                                 : power * odd;
    const Scalar other = info(op).rule == Rule::shift ? u32 : type;
    Value right{constant_bits(builder_, other, bits), true};
    if (random_.one_in(4)) {
      right = below(std::max(bits, 1U));
      right.expr = heddle::cast(other, right.expr);
    }
    value = {apply(op, {value.expr, right.expr}), value.uniform && right.uniform};
  }
  keep(value);
}

void ProgramWriter::logic() {
  using enum Opcode;
  const Opcode op = random_.pick({eq, ne, lt, lt, le, bit_and, bit_or, bit_xor, bit_not, select});
  const Scalar type = op == select           ? random_.pick(kScalars)
                      : op == lt || op == le ? random_.pick({i32, u32})
                      : op == eq || op == ne ? random_.pick({i32, u32, boolean})
                                             : boolean;
  const Value a = pick(type);
  if (op == bit_not) return keep({~a.expr, a.uniform});
  const Value b = pick(type);
  if (op != select) return keep({apply(op, {a.expr, b.expr}), a.uniform && b.uniform});
  const Value condition = pick(boolean);
  keep({heddle::select(condition.expr, a.expr, b.expr),
        a.uniform && b.uniform && condition.uniform});
}

void ProgramWriter::conversion() {
  const Scalar from = random_.pick(kScalars);
  const Scalar to = random_.pick(kScalars);
  const Value value = pick(from);
  if (from == u32 && to == f16 && random_.one_in(2))
    return keep({emit(builder_, Opcode::unpack_f16, f32, {value.expr}), value.uniform});
  if (from == f32 && to == f16 && random_.one_in(2)) {
    return keep({guard([&] {
                   return bitcast(f16,
                                  cast(u16, emit(builder_, Opcode::pack_f16, u32, {value.expr})));
                 }),
                 value.uniform});
  }
  const bool as_bits =
      size_of(from) == size_of(to) && from != boolean && to != boolean && random_.one_in(2);
  keep({as_bits ? bitcast(to, settled(value.expr)) : cast(to, value.expr), value.uniform});
}

void ProgramWriter::exact_floats() {
  using enum Opcode;
  const Value a = pick(f32);
  const Value b = pick(f32);
  const Opcode op = random_.pick({add, sub, mul, div, is_nan});
  keep({op == is_nan ? heddle::is_nan(a.expr) : apply(op, {a.expr, b.expr}, Node::kStrict),
        a.uniform && b.uniform});
}

/// No step of this rounds, so fusing changes nothing.
void ProgramWriter::small_floats() {
  using enum Opcode;
  const std::array words = {pick(u32).expr, pick(u32).expr};
  keep({guard([&] {
    const auto leaf = [&] {
      return random_.one_in(3) ? builder_.constant(f32, random_.pick({0.0, 1.0, -1.0, 0.5, 3.0}))
                               : small_float(random_.pick(words));
    };
    Expr value = leaf();
    for (uint32_t count = random_.between(1, 4); count > 0; --count) {
      const Opcode op =
          random_.pick({add, sub, mul, fma, neg, abs, min, max, floor, ceil, trunc, round});
      const Expr b = leaf();
      const Expr c = leaf();
      value = info(op).arity == 1   ? apply(op, {value})
              : info(op).arity == 2 ? apply(op, {value, b})
                                    : apply(op, {value, b, c});
    }
    return heddle::cast(i32, value * 32);
  })});
}

void ProgramWriter::probe() {
  const uint32_t kind = random_.below(kProbedOps.size());
  const Opcode op = kProbedOps[kind];
  std::array<Expr, 3> in;
  for (uint32_t i = 0; i < in.size(); ++i)
    in[i] = i < info(op).arity ? settled(pick(f32).expr) : builder_.constant(f32, 0);
  builder_.region(kGuard, [&] {
    const Expr result = info(op).arity == 1   ? apply(op, {in[0]})
                        : info(op).arity == 2 ? apply(op, {in[0], in[1]})
                                              : apply(op, {in[0], in[1], in[2]});
    probes_->store(
        (self_ * kProbeSlots + probed_++ % kProbeSlots) * kProbeWords,
        pack(std::array{builder_.constant(u32, kind), bitcast(u32, in[0]), bitcast(u32, in[1]),
                        bitcast(u32, in[2]), bitcast(u32, cast(f32, result))}));
  });
}

}  // namespace heddle::detail::inline conformance
