// Integer arithmetic.

#include "instructions/lanewise.hpp"

namespace heddle::sim {
namespace integral {

__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;

/// Twice as wide, and as signed.
template <class T>
using Wide =
    std::conditional_t<std::is_signed_v<T>,
                       std::conditional_t<sizeof(T) == 2, int32_t,
                                          std::conditional_t<sizeof(T) == 4, int64_t, Int128>>,
                       std::conditional_t<sizeof(T) == 2, uint32_t,
                                          std::conditional_t<sizeof(T) == 4, uint64_t, Uint128>>>;

template <class T>
using Unsigned = std::make_unsigned_t<T>;

// clang-format off
template <class T> T add(Mode, T a, T b) { return a + b; }
template <class T> T subtract(Mode, T a, T b) { return a - b; }
template <class T> T negate(Mode, T a) { return 0U - a; }
template <class T> T absolute(Mode, T a) { return std::make_signed_t<T>(a) < 0 ? T(0U - a) : a; }
template <class T> T minimum(Mode, T a, T b) { return a < b ? a : b; }
template <class T> T maximum(Mode, T a, T b) { return a > b ? a : b; }
template <class T> T multiply_low(Mode, T a, T b) { return 1U * a * b; }
template <class T> Wide<T> multiply_wide(Mode, T a, T b) { return Wide<T>(a) * b; }
template <class T> T multiply_high(Mode, T a, T b) { return T(Wide<T>(a) * b >> 8 * sizeof(T)); }
// clang-format on

template <auto product, class T, class Sum>
Sum multiply_add(Mode mode, T a, T b, Sum c) {
  return Sum(product(mode, a, b)) + c;
}

/// PTX leaves the result of dividing by zero open.
template <class T>
T divide(Mode, T a, T b) {
  if (b == 0) return T(-1);
  return std::is_signed_v<T> && b == T(-1) ? T(0U - Unsigned<T>(a)) : T(a / b);
}

template <class T>
T remainder(Mode, T a, T b) {
  if (b == 0) return T(-1);
  return std::is_signed_v<T> && b == T(-1) ? T(0) : T(a % b);
}

/// `from_signed` is for a's bytes, and `to_signed` for b's.
uint32_t dot_bytes(Mode mode, uint32_t a, uint32_t b, uint32_t sum) {
  const auto product = [&](uint32_t at) {
    return extend(a >> at, 8, mode.from_signed) * extend(b >> at, 8, mode.to_signed);
  };
  return sum + product(0) + product(8) + product(16) + product(24);
}

/// Of a's halves with two of b's bytes, which start at bit `choice`.
uint32_t dot_halves(Mode mode, uint32_t a, uint32_t b, uint32_t sum) {
  const auto product = [&](uint32_t i) {
    return extend(a >> 16 * i, 16, mode.from_signed) *
           extend(b >> (mode.choice + 8 * i), 8, mode.to_signed);
  };
  return sum + product(0) + product(1);
}

template <class T>
Unsigned<T> add_distance(Mode, T a, T b, Unsigned<T> sum) {
  return sum + (a < b ? Unsigned<T>(b) - Unsigned<T>(a) : Unsigned<T>(a) - Unsigned<T>(b));
}

Type take_integer_type(Decoder& in) {
  return in.take_type({"s16", "u16", "s32", "u32", "s64", "u64"});
}

Type take_signed_type(Decoder& in) { return in.take_type({"s16", "s32", "s64"}); }

template <auto product, class T, class Sum>
void bind_product(Decoder& in) {
  if (in.opcode() == "mad") return lanewise<multiply_add<product, T, Unsigned<Sum>>>(in);
  lanewise<product>(in);
}

void decode_multiply(Decoder& in) {
  const uint32_t part = in.take_one({"lo", "hi", "wide"});
  const Type type = take_integer_type(in);
  if (part == 0)
    return with_width(type, [&]<class T>(T) { bind_product<multiply_low<T>, T, T>(in); });
  with_integer(type, [&]<class T>(T) {
    if (part == 1) return bind_product<multiply_high<T>, T, T>(in);
    if constexpr (sizeof(T) < 8)
      bind_product<multiply_wide<T>, T, Wide<T>>(in);
    else
      refuse(".wide takes no 64-bit type");
  });
}

void decode_dot(Decoder& in) {
  in.out.mode.from_signed = in.take_type({"u32", "s32"}).is_signed();
  in.out.mode.to_signed = in.take_type({"u32", "s32"}).is_signed();
  if (in.opcode() == "dp4a") return lanewise<dot_bytes>(in);
  in.out.mode.choice = 16 * in.take_one({"lo", "hi"});
  lanewise<dot_halves>(in);
}

}  // namespace integral

bool decode_integer(Decoder& decoder) {
  using namespace integral;
  if (decoder.peek_type().kind == Type::floating) return false;
  // clang-format off
  return dispatch(decoder, {
      {"add", [](Decoder& in) {
         with_width(take_integer_type(in), [&]<class T>(T) { lanewise<add<T>>(in); }); }},
      {"sub", [](Decoder& in) {
         with_width(take_integer_type(in), [&]<class T>(T) { lanewise<subtract<T>>(in); }); }},
      {"neg", [](Decoder& in) {
         with_width(take_signed_type(in), [&]<class T>(T) { lanewise<negate<T>>(in); }); }},
      {"abs", [](Decoder& in) {
         with_width(take_signed_type(in), [&]<class T>(T) { lanewise<absolute<T>>(in); }); }},
      {"min", [](Decoder& in) {
         with_integer(take_integer_type(in), [&]<class T>(T) { lanewise<minimum<T>>(in); }); }},
      {"max", [](Decoder& in) {
         with_integer(take_integer_type(in), [&]<class T>(T) { lanewise<maximum<T>>(in); }); }},
      {"div", [](Decoder& in) {
         with_integer(take_integer_type(in), [&]<class T>(T) { lanewise<divide<T>>(in); }); }},
      {"rem", [](Decoder& in) {
         with_integer(take_integer_type(in), [&]<class T>(T) { lanewise<remainder<T>>(in); }); }},
      {"sad", [](Decoder& in) {
         with_integer(take_integer_type(in), [&]<class T>(T) { lanewise<add_distance<T>>(in); }); }},
      {"mul", decode_multiply},
      {"mad", decode_multiply},
      {"dp2a", decode_dot},
      {"dp4a", decode_dot}});
  // clang-format on
}

}  // namespace heddle::sim
