// Arithmetic on f32 and f64. An .approx instruction gives the host's result, which is more exact.
#include <cfenv>

#include "instructions/floats.hpp"
#include "instructions/lanewise.hpp"

namespace heddle::sim {
namespace floating {

// clang-format off
template <class T> T add(Mode, T a, T b) { return a + b; }
template <class T> T subtract(Mode, T a, T b) { return a - b; }
template <class T> T multiply(Mode, T a, T b) { return a * b; }
template <class T> T divide(Mode, T a, T b) { return a / b; }
template <class T> T fused(Mode, T a, T b, T c) { return std::fma(a, b, c); }
template <class T> T negate(Mode, T a) { return -a; }
template <class T> T absolute(Mode, T a) { return std::abs(a); }
template <class T> T reciprocal(Mode, T a) { return 1 / a; }
template <class T> T square_root(Mode, T a) { return std::sqrt(a); }
template <class T> T inverse_root(Mode, T a) { return T(1 / std::sqrt(double{a})); }
template <class T> T copy_sign(Mode, T sign, T magnitude) { return std::copysign(magnitude, sign); }
// clang-format on

float power_of_two(Mode, float a) { return std::exp2(a); }
float logarithm(Mode, float a) { return std::log2(a); }
float sine(Mode, float a) { return std::sin(a); }
float cosine(Mode, float a) { return std::cos(a); }
float hyperbolic_tangent(Mode, float a) { return std::tanh(a); }
/// div.approx multiplies by a reciprocal, which is zero for the largest divisors.
float divide_roughly(Mode, float a, float b) { return a * flushed({.flush = true}, 1 / b); }

/// `choice` has a bit for each class that passes.
template <class T>
Truth test_class(Mode mode, T a) {
  const uint32_t position = std::isnan(a)                ? 0
                            : std::isinf(a)              ? 1
                            : std::isnormal(a) || a == 0 ? 2
                                                         : 3;
  return Truth(mode.choice >> position & 1);
}

template <auto function, class T, class... Rest>
T plain(Mode mode, T first, Rest... rest) {
  return canonical(function(mode, first, rest...));
}

template <auto function, class T, class... Rest>
T modified(Mode mode, T first, Rest... rest) {
  const T result = function(mode, flushed(mode, first), flushed(mode, rest)...);
  return canonical(saturated(mode, flushed(mode, result)));
}

template <auto function>
void arithmetic(Decoder& in) {
  [&]<class T, class... Rest>(T (*)(Mode, T, Rest...)) {
    if constexpr (std::is_same_v<T, float>) {
      in.out.mode.flush = in.opcode() != "tanh" && in.take("ftz");
      if (in.out.mode.flush || in.out.mode.saturate)
        return lanewise<modified<function, T, Rest...>>(in);
    }
    lanewise<plain<function, T, Rest...>>(in);
  }(function);
}

Rounding take_rounding(Decoder& in) { return Rounding(in.take_one({"rn", "rz", "rm", "rp"})); }

template <class T, auto function>
void decode_sum(Decoder& in) {
  const bool must_round = in.opcode() == "fma" || in.opcode() == "mad";
  const Rounding rounding =
      must_round ? take_rounding(in) : Rounding(in.take_any({"rn", "rz", "rm", "rp"}).value_or(0));
  in.out.mode.saturate = sizeof(T) == 4 && in.take("sat");
  arithmetic<function>(in);
  round_host_arithmetic(in, rounding);
}

template <class T, auto function>
void decode_quotient(Decoder& in) {
  const bool is_division = in.opcode() == "div";
  if (sizeof(T) == 4 && is_division && in.take("approx")) return arithmetic<divide_roughly>(in);
  const bool is_rough = in.take(is_division ? "full" : "approx");
  if (is_rough && sizeof(T) == 8 && in.opcode() == "rcp") in.take("ftz");
  const Rounding rounding = is_rough ? Rounding::nearest_even : take_rounding(in);
  arithmetic<function>(in);
  round_host_arithmetic(in, rounding);
}

template <auto function>
void decode_approximate(Decoder& in) {
  in.take_one({"approx"});
  arithmetic<function>(in);
}

template <class T, bool is_maximum>
void decode_extreme(Decoder& in) {
  in.out.mode.choice = sizeof(T) == 4 && in.take_from(80, "NaN");
  arithmetic<extreme<is_maximum, T>>(in);
}

template <class T>
void decode_test(Decoder& in) {
  constexpr std::array kClasses = {0b0001U, 0b0010U, 0b0100U, 0b1000U, 0b1100U, 0b1110U};
  in.out.mode.choice =
      kClasses[in.take_one({"notanumber", "infinite", "normal", "subnormal", "finite", "number"})];
  lanewise<test_class<T>>(in);
}

template <class T>
bool decode_either_width(Decoder& in) {
  return dispatch(in, {{"add", decode_sum<T, add<T>>},
                       {"sub", decode_sum<T, subtract<T>>},
                       {"mul", decode_sum<T, multiply<T>>},
                       {"fma", decode_sum<T, fused<T>>},
                       {"mad", decode_sum<T, fused<T>>},
                       {"div", decode_quotient<T, divide<T>>},
                       {"rcp", decode_quotient<T, reciprocal<T>>},
                       {"sqrt", decode_quotient<T, square_root<T>>},
                       {"rsqrt", decode_approximate<inverse_root<T>>},
                       {"neg", arithmetic<negate<T>>},
                       {"abs", arithmetic<absolute<T>>},
                       {"min", decode_extreme<T, false>},
                       {"max", decode_extreme<T, true>},
                       {"copysign", lanewise<copy_sign<T>>},
                       {"testp", decode_test<T>}});
}

bool decode_single(Decoder& in) {
  return decode_either_width<float>(in) ||
         dispatch(in, {{"ex2", decode_approximate<power_of_two>},
                       {"lg2", decode_approximate<logarithm>},
                       {"sin", decode_approximate<sine>},
                       {"cos", decode_approximate<cosine>},
                       {"tanh", decode_approximate<hyperbolic_tangent>}});
}

void run_rounded(Warp& warp, const Instruction& instruction) {
  constexpr std::array kHostModes = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  std::fesetround(kHostModes[size_t(instruction.mode.rounding)]);
  instruction.wrapped(warp, instruction);
  std::fesetround(FE_TONEAREST);
}

}  // namespace floating

void round_host_arithmetic(Decoder& in, Rounding rounding) {
  using namespace floating;
  in.out.mode.rounding = rounding;
  if (rounding != Rounding::nearest_even) in.out.wrapped = std::exchange(in.out.run, run_rounded);
}

bool decode_float(Decoder& in) {
  using namespace floating;
  const std::string_view type = in.peek_type().name;
  const bool is_known =
      type == "f32" ? decode_single(in) : type == "f64" && decode_either_width<double>(in);
  return is_known && in.take(type);
}

}  // namespace heddle::sim
