// Arithmetic on f16 and bf16, alone and in pairs.
#include "instructions/floats.hpp"
#include "instructions/lanewise.hpp"

namespace heddle::sim {
namespace halves {

/// An inexact sum is made odd, so that rounding it again is as good as rounding once.
double add(Mode, double a, double b) {
  const double sum = a + b;
  const double from_b = sum - a;
  const double error = (a - (sum - from_b)) + (b - from_b);
  const auto bits = std::bit_cast<uint64_t>(sum);
  const uint64_t odd = (bits - (std::signbit(error) != std::signbit(sum))) | 1;
  return std::abs(error) > 0 ? std::bit_cast<double>(odd) : sum;
}

double subtract(Mode mode, double a, double b) { return add(mode, a, -b); }
double multiply(Mode, double a, double b) { return a * b; }
double fused(Mode mode, double a, double b, double c) { return add(mode, a * b, c); }
double negate(Mode, double a) { return -a; }
double absolute(Mode, double a) { return std::abs(a); }
double power_of_two(Mode, double a) { return std::exp2(a); }
double hyperbolic_tangent(Mode, double a) { return std::tanh(a); }

template <FloatFormat format>
uint32_t flushed_code(Mode mode, uint32_t code) {
  const bool is_subnormal = (code & format.nan()) >> format.fraction_bits == 0;
  return mode.flush && is_subnormal ? code & format.sign() : code;
}

/// On both halves. The upper one means nothing where the type is a single value.
template <FloatFormat format, auto function, class... Words>
uint32_t on_halves(Mode mode, Words... words) {
  const auto half = [&](uint32_t shift) {
    const double exact =
        function(mode, widen<format>(flushed_code<format>(mode, words >> shift))...);
    const uint32_t code = narrow<format>({.relu = mode.relu}, saturated(mode, exact));
    return flushed_code<format>(mode, code) << shift;
  };
  return half(0) | half(16);
}

template <class>
using Word = uint32_t;

template <auto function>
void bind(Decoder& in) {
  const Type type = in.take_type({"f16", "f16x2", "bf16", "bf16x2"});
  const bool is_brain = type.name.starts_with('b');
  if (is_brain) in.needs(80);
  in.out.mode.flush = is_brain == (in.opcode() == "ex2") && in.take("ftz");
  [&]<class... Inputs>(double (*)(Mode, Inputs...)) {
    in.result(type);
    for (size_t i = 0; i < sizeof...(Inputs); ++i) in.input(type.bits == 16 ? kB16 : kB32);
    in.out.run = is_brain ? each_lane<on_halves<kBrain, function, Word<Inputs>...>>
                          : fastest<each_lane<on_halves<kHalf, function, Word<Inputs>...>>>();
  }(function);
}

bool is_brain(const Decoder& in) { return in.peek_type().name.starts_with('b'); }

template <auto function>
void decode_sum(Decoder& in) {
  in.take("rn");
  if (is_brain(in)) in.needs(90);
  in.out.mode.saturate = !is_brain(in) && in.take("sat");
  bind<function>(in);
}

void decode_fused(Decoder& in) {
  in.take_one({"rn"});
  in.out.mode.relu = in.take_from(80, "relu");
  in.out.mode.saturate = !is_brain(in) && in.take("sat");
  bind<fused>(in);
}

template <bool is_maximum>
void decode_extreme(Decoder& in) {
  in.needs(80);
  in.out.mode.choice = in.take("NaN");
  bind<extreme<is_maximum, double>>(in);
}

template <auto function>
void decode_approximate(Decoder& in) {
  in.take_one({"approx"});
  if (is_brain(in)) in.needs(90);
  bind<function>(in);
}

}  // namespace halves

bool decode_half(Decoder& in) {
  using namespace halves;
  return in.peek_type().kind == Type::floating &&
         dispatch(in, {{"add", decode_sum<add>},
                       {"sub", decode_sum<subtract>},
                       {"mul", decode_sum<multiply>},
                       {"fma", decode_fused},
                       {"neg", bind<negate>},
                       {"abs", bind<absolute>},
                       {"min", decode_extreme<false>},
                       {"max", decode_extreme<true>},
                       {"ex2", decode_approximate<power_of_two>},
                       {"tanh", decode_approximate<hyperbolic_tangent>}});
}

}  // namespace heddle::sim
