// Logic, shifts and bit fields.
#include <algorithm>

#include "instructions/lanewise.hpp"

namespace heddle::sim {
namespace {

template <class T>
constexpr uint32_t kBits = 8 * sizeof(T);

// clang-format off
template <class T> T bit_and(Mode, T a, T b) { return a & b; }
template <class T> T bit_or(Mode, T a, T b) { return a | b; }
template <class T> T bit_xor(Mode, T a, T b) { return a ^ b; }
template <class T> T bit_not(Mode, T a) { return ~a; }
template <class T> T shift_left(Mode, T a, uint32_t n) { return n < kBits<T> ? T(a << n) : T(0); }
template <class T> uint32_t count_ones(Mode, T a) { return std::popcount(a); }
template <class T> uint32_t leading_zeros(Mode, T a) { return std::countl_zero(a); }
// clang-format on

uint32_t predicate_not(Mode, uint32_t a) { return a ^ 1; }

template <class T>
T shift_right(Mode, T a, uint32_t n) {
  if (std::is_signed_v<T>) return a >> (n < kBits<T> ? n : kBits<T> - 1);
  return n < kBits<T> ? T(a >> n) : T(0);
}

/// `saturate` clamps a count of bits, which otherwise wraps.
uint32_t limited(Mode mode, uint32_t count) {
  return mode.saturate ? std::min(count, 32U) : count & 31;
}

template <bool is_left>
uint32_t funnel_shift(Mode mode, uint32_t low, uint32_t high, uint32_t count) {
  const uint32_t n = limited(mode, count);
  return uint32_t((uint64_t{high} << 32 | low) >> (is_left ? 32 - n : n));
}

template <class T>
T low_ones(uint32_t count) {
  return ~shift_left<T>({}, ~T{0}, count);
}

template <class T>
T extract_field(Mode, T a, uint32_t start, uint32_t length) {
  using Bits = std::make_unsigned_t<T>;
  length &= 0xff;
  const Bits field = Bits(shift_right({}, a, start & 0xff)) & low_ones<Bits>(length);
  const Bits sign = std::is_signed_v<T> ? shift_left<Bits>({}, 1, length - 1) : 0;
  return T((field ^ sign) - sign);
}

template <class T>
T insert_field(Mode, T field, T base, uint32_t start, uint32_t length) {
  const T mask = shift_left({}, low_ones<T>(length & 0xff), start & 0xff);
  return (base & ~mask) | (shift_left({}, field, start & 0xff) & mask);
}

uint32_t field_mask(Mode mode, uint32_t start, uint32_t length) {
  return shift_left({}, low_ones<uint32_t>(limited(mode, length)), limited(mode, start));
}

template <class T>
T extend_field(Mode mode, T a, uint32_t length) {
  return extract_field({}, a, 0, limited(mode, length));
}

/// `choice` asks for the shift that would make the bit the highest.
template <class T>
uint32_t find_highest(Mode mode, T a) {
  const T bits = mode.from_signed && a >> (kBits<T> - 1) != 0 ? ~a : a;
  if (bits == 0) return ~0U;
  return mode.choice != 0 ? std::countl_zero(bits) : kBits<T> - 1 - std::countl_zero(bits);
}

template <class T>
T reverse(Mode, T a) {
  T result = 0;
  for (uint32_t bit = 0; bit < kBits<T>; ++bit) result = result << 1 | (a >> bit & 1);
  return result;
}

uint32_t permute(Mode, uint32_t a, uint32_t b, uint32_t selectors) {
  const auto pick = [&](uint32_t position) {
    const uint32_t selector = selectors >> 4 * position;
    const uint32_t byte = ((selector & 4) != 0 ? b : a) >> 8 * (selector & 3) & 0xff;
    return ((selector & 8) != 0 ? (byte >> 7) * 0xff : byte) << 8 * position;
  };
  return pick(0) | pick(1) | pick(2) | pick(3);
}

/// `choice` is the truth table.
uint32_t look_up_logic(Mode mode, uint32_t a, uint32_t b, uint32_t c) {
  const auto row = [&](uint32_t index) { return -(mode.choice >> index & 1); };
  const auto by_c = [&](uint32_t index) { return (c & row(index + 1)) | (~c & row(index)); };
  const auto by_b = [&](uint32_t index) { return (b & by_c(index + 2)) | (~b & by_c(index)); };
  return (a & by_b(4)) | (~a & by_b(0));
}

void with_word(const Type& type, const auto& visit) {
  type.bits == 32 ? visit(uint32_t{}) : visit(uint64_t{});
}

Type take_word_type(Decoder& in) { return in.take_type({"b32", "b64"}); }

void decode_logic(Decoder& in) {
  const Type type = in.take_type({"pred", "b16", "b32", "b64"});
  const std::string_view opcode = in.opcode();
  in.result(type);
  in.input(type);
  if (opcode != "not") in.input(type);
  if (opcode == "not" && type.bits == 1) return use_lanewise<predicate_not>(in);
  with_word(type.bits == 64 ? kB64 : kB32, [&]<class T>(T) {
    if (opcode == "and") use_lanewise<bit_and<T>>(in);
    if (opcode == "or") use_lanewise<bit_or<T>>(in);
    if (opcode == "xor") use_lanewise<bit_xor<T>>(in);
    if (opcode == "not") use_lanewise<bit_not<T>>(in);
  });
}

void decode_shift_left(Decoder& in) {
  with_width(in.take_type({"b16", "b32", "b64"}), [&]<class T>(T) { lanewise<shift_left<T>>(in); });
}

void decode_shift_right(Decoder& in) {
  with_integer(in.take_type({"b16", "b32", "b64", "u16", "u32", "u64", "s16", "s32", "s64"}),
               [&]<class T>(T) { lanewise<shift_right<T>>(in); });
}

void take_limit(Decoder& in) { in.out.mode.saturate = in.take_one({"wrap", "clamp"}) == 1; }

void decode_mask(Decoder& in) {
  in.take_type({"b32"});
  take_limit(in);
  lanewise<field_mask>(in);
}

void decode_extend(Decoder& in) {
  take_limit(in);
  in.take_type({"u32", "s32"}).is_signed() ? lanewise<extend_field<int32_t>>(in)
                                           : lanewise<extend_field<uint32_t>>(in);
}

void decode_funnel_shift(Decoder& in) {
  in.take_type({"b32"});
  take_limit(in);
  in.take_one({"l", "r"}) == 0 ? lanewise<funnel_shift<true>>(in)
                               : lanewise<funnel_shift<false>>(in);
}

void decode_extract(Decoder& in) {
  const Type type = in.take_type({"u32", "u64", "s32", "s64"});
  with_word(type, [&]<class T>(T) {
    type.is_signed() ? lanewise<extract_field<std::make_signed_t<T>>>(in)
                     : lanewise<extract_field<T>>(in);
  });
}

void decode_find(Decoder& in) {
  const Type type = in.take_type({"u32", "u64", "s32", "s64"});
  in.out.mode = {.choice = in.take("shiftamt"), .from_signed = type.is_signed()};
  with_word(type, [&]<class T>(T) { lanewise<find_highest<T>>(in); });
}

void decode_word(Decoder& in) {
  with_word(take_word_type(in), [&]<class T>(T) {
    if (in.opcode() == "bfi") lanewise<insert_field<T>>(in);
    if (in.opcode() == "popc") lanewise<count_ones<T>>(in);
    if (in.opcode() == "clz") lanewise<leading_zeros<T>>(in);
    if (in.opcode() == "brev") lanewise<reverse<T>>(in);
  });
}

void decode_permute(Decoder& in) {
  in.take_type({"b32"});
  lanewise<permute>(in);
}

void decode_look_up(Decoder& in) {
  in.take_type({"b32"});
  lanewise<look_up_logic>(in);
  in.out.mode.choice = in.take_integer();
}

}  // namespace

bool decode_bits(Decoder& in) {
  return dispatch(in, {{"and", decode_logic},
                       {"or", decode_logic},
                       {"xor", decode_logic},
                       {"not", decode_logic},
                       {"shl", decode_shift_left},
                       {"shr", decode_shift_right},
                       {"shf", decode_funnel_shift},
                       {"bfe", decode_extract},
                       {"bmsk", decode_mask},
                       {"szext", decode_extend},
                       {"bfind", decode_find},
                       {"bfi", decode_word},
                       {"popc", decode_word},
                       {"clz", decode_word},
                       {"brev", decode_word},
                       {"prmt", decode_permute},
                       {"lop3", decode_look_up}});
}

}  // namespace heddle::sim
