// cvt. Integers travel in 32 or 64 bits, and `Mode` says how many of those count.
#include "instructions/floats.hpp"
#include "instructions/lanewise.hpp"

namespace heddle::sim {
namespace {

/// A float format as a source, for the templates that also take float and double.
template <FloatFormat format>
struct Narrow {
  uint32_t code;
};

double value_of(Mode mode, float a) { return flushed(mode, a); }
double value_of(Mode, double a) { return a; }
template <FloatFormat format>
double value_of(Mode, Narrow<format> a) {
  return widen<format>(a.code);
}

uint64_t highest(Mode mode) { return ~uint64_t{0} >> (64 - mode.to_bits + mode.to_signed); }
int64_t lowest(Mode mode) { return mode.to_signed ? int64_t(~highest(mode)) : 0; }

double to_whole(Mode mode, double value) {
  switch (mode.rounding) {
    case Rounding::zero: return std::trunc(value);
    case Rounding::down: return std::floor(value);
    case Rounding::up: return std::ceil(value);
    default: return std::rint(value);
  }
}

template <class To, class From>
To integer_to_integer(Mode mode, From a) {
  const auto value = extend<std::common_type_t<To, From>>(a, mode.from_bits, mode.from_signed);
  return extend<To>(value, mode.to_bits, mode.to_signed);
}

template <class To, class From>
To integer_to_clamped(Mode mode, From a) {
  const auto value = extend<uint64_t>(a, mode.from_bits, mode.from_signed);
  if (mode.from_signed && int64_t(value) < 0) return std::max(int64_t(value), lowest(mode));
  return std::min(value, highest(mode));
}

template <class To, class From>
To integer_to_float(Mode mode, From a) {
  return To(From(extend<std::make_unsigned_t<From>>(a, mode.from_bits, mode.from_signed)));
}

template <FloatFormat format>
uint32_t integer_to_narrow(Mode mode, uint32_t a) {
  return narrow<format>(mode,
                        double(int64_t(extend<uint64_t>(a, mode.from_bits, mode.from_signed))));
}

template <class To, class From>
To float_to_integer(Mode mode, From a) {
  const double whole = to_whole(mode, value_of(mode, a));
  if (std::isnan(whole)) {
    const bool is_zero = sizeof(From) < 8 && mode.to_bits < 64;
    return is_zero ? 0 : extend(To{1} << (mode.to_bits - 1), mode.to_bits, mode.to_signed);
  }
  if (whole >= double(highest(mode))) return highest(mode);
  return whole < 0 ? To(int64_t(std::max(whole, double(lowest(mode))))) : To(whole);
}

/// `choice` rounds to a whole number.
template <class To, class From>
To float_to_float(Mode mode, From a) {
  const double value = value_of(mode, a);
  const To result = To(mode.choice != 0 ? to_whole(mode, value) : value);
  return canonical(saturated(mode, flushed(sizeof(To) == 4 ? mode : Mode{}, result)));
}

template <FloatFormat format>
float narrow_to_single(Mode, uint32_t a) {
  return format.exponent_bits == 8 ? widen<format>(a) : canonical(widen<format>(a));
}

template <FloatFormat format, class From>
uint32_t float_to_narrow(Mode mode, From a) {
  const double value = value_of(mode, a);
  return narrow<format>(mode, saturated(mode, mode.choice != 0 ? to_whole(mode, value) : value));
}

uint32_t single_to_tensor(Mode mode, float a) { return narrow<kTensorFloat>(mode, a) << 13; }

template <FloatFormat format>
uint32_t singles_to_pair(Mode mode, float high, float low) {
  return narrow<format>(mode, high) * (2 * format.sign()) | narrow<format>(mode, low);
}

template <FloatFormat to, FloatFormat from>
uint32_t pair_to_pair(Mode mode, uint32_t a) {
  return singles_to_pair<to>(mode, widen<from>(a / (2 * from.sign())), widen<from>(a));
}

void with_carrier(uint32_t bits, const auto& visit) {
  bits == 64 ? visit(uint64_t{}) : visit(uint32_t{});
}

void with_float(const Type& type, const auto& visit) {
  if (type.name == "f32") return visit(float{});
  if (type.name == "f64") return visit(double{});
  if (type.name == "f16") return visit(Narrow<kHalf>{});
  if (type.name == "bf16") return visit(Narrow<kBrain>{});
  refuse("cvt has no such conversion from .{}", type.name);
}

Rounding take_rounding(Decoder& in) { return Rounding(in.take_one({"rn", "rz", "rm", "rp"})); }

void decode_to_integer(Decoder& in, uint32_t register_bits, const Type& from) {
  in.out.mode.saturate = in.take("sat");
  if (!from.is_integer()) {
    in.out.mode.rounding = Rounding(in.take_one({"rni", "rzi", "rmi", "rpi"}));
    in.out.mode.flush = from.name == "f32" && in.take("ftz");
    if (from.name == "bf16") in.needs(90);
  }
  with_carrier(register_bits, [&]<class To>(To) {
    if (!from.is_integer())
      return with_float(from,
                        [&]<class From>(From) { use_lanewise<float_to_integer<To, From>>(in); });
    with_carrier(from.bits, [&]<class From>(From) {
      in.out.mode.saturate ? use_lanewise<integer_to_clamped<To, From>>(in)
                           : use_lanewise<integer_to_integer<To, From>>(in);
    });
  });
}

void decode_from_integer(Decoder& in, const Type& to, const Type& from) {
  in.out.mode.rounding = take_rounding(in);
  if (to.name == "bf16") in.needs(90);
  if (to.name == "f16" && from.bits < 64) return use_lanewise<integer_to_narrow<kHalf>>(in);
  if (to.name == "bf16" && from.bits < 64) return use_lanewise<integer_to_narrow<kBrain>>(in);
  if (to.name != "f32" && to.name != "f64")
    refuse("cvt from .{} to .{} is not modelled", from.name, to.name);
  const auto use = [&]<class From>(From) {
    to.bits == 32 ? use_lanewise<integer_to_float<float, From>>(in)
                  : use_lanewise<integer_to_float<double, From>>(in);
  };
  with_carrier(from.bits,
               [&]<class T>(T) { from.is_signed() ? use(std::make_signed_t<T>{}) : use(T{}); });
  round_host_arithmetic(in, in.out.mode.rounding);
}

void take_limits(Decoder& in) {
  in.out.mode.relu = in.take_from(80, "relu");
  in.out.mode.finite = in.take_from(80, "satfinite");
}

void decode_to_tensor(Decoder& in) {
  in.needs(80);
  const auto rounding = in.take_one({"rn", "rz", "rna"});
  if (rounding != 2) in.needs(90);
  in.out.mode.rounding = rounding == 2 ? Rounding::nearest_away : Rounding(rounding);
  take_limits(in);
  use_lanewise<single_to_tensor>(in);
}

template <FloatFormat format>
void decode_to_pair(Decoder& in, const Type& from) {
  constexpr bool kIsByte = format.sign() == 0x80;
  in.needs(kIsByte || from.bits == 16 ? 89 : 80);
  in.out.mode.rounding = Rounding(kIsByte ? in.take_one({"rn"}) : in.take_one({"rn", "rz"}));
  take_limits(in);
  if (kIsByte && !in.out.mode.finite) refuse("cvt to fp8 needs .satfinite");
  if (from.name == "f32") {
    in.input(from);
    return use_lanewise<singles_to_pair<format>>(in);
  }
  if constexpr (kIsByte) {
    if (from.name == "f16x2") return use_lanewise<pair_to_pair<format, kHalf>>(in);
  } else if constexpr (format.exponent_bits == kHalf.exponent_bits) {
    if (from.name == "e4m3x2") return use_lanewise<pair_to_pair<format, kE4m3>>(in);
    if (from.name == "e5m2x2") return use_lanewise<pair_to_pair<format, kE5m2>>(in);
  }
  refuse("cvt has no such conversion from .{}", from.name);
}

void take_scalar_modifiers(Decoder& in, const Type& to, const Type& from) {
  Mode& mode = in.out.mode;
  const bool has_single = to.name == "f32" || from.name == "f32";
  if (to.name == "bf16" || from.name == "bf16") in.needs(has_single ? 80 : 90);
  if (to.name == from.name) {
    const auto rounding = in.take_any({"rni", "rzi", "rmi", "rpi"});
    mode.choice = rounding.has_value();
    mode.rounding = Rounding(rounding.value_or(0));
  } else if (to.bits < from.bits) {
    mode.rounding = take_rounding(in);
  } else if (to.bits == from.bits) {
    mode.rounding = Rounding(in.take_any({"rn", "rz", "rm", "rp"}).value_or(0));
  }
  mode.flush = has_single && in.take("ftz");
  mode.saturate = in.take("sat");
  if (to.bits == 16) take_limits(in);
}

void decode_between_floats(Decoder& in, const Type& to, const Type& from) {
  if (to.name == "f16x2") return decode_to_pair<kHalf>(in, from);
  if (to.name == "bf16x2") return decode_to_pair<kBrain>(in, from);
  if (to.name == "e4m3x2") return decode_to_pair<kE4m3>(in, from);
  if (to.name == "e5m2x2") return decode_to_pair<kE5m2>(in, from);
  if (to.name == "tf32" && from.name == "f32") return decode_to_tensor(in);
  take_scalar_modifiers(in, to, from);
  if (to.name == "f32" && !in.out.mode.flush && !in.out.mode.saturate) {
    if (from.name == "f16") return use_lanewise<narrow_to_single<kHalf>>(in);
    if (from.name == "bf16") return use_lanewise<narrow_to_single<kBrain>>(in);
  }
  with_float(from, [&]<class From>(From) {
    if (to.name == "f16") return use_lanewise<float_to_narrow<kHalf, From>>(in);
    if (to.name == "bf16") return use_lanewise<float_to_narrow<kBrain, From>>(in);
    if (to.name == "f32") return use_lanewise<float_to_float<float, From>>(in);
    if (to.name == "f64") return use_lanewise<float_to_float<double, From>>(in);
    refuse("cvt has no such conversion to .{}", to.name);
  });
  if (to.name == "f32" && from.name == "f64") round_host_arithmetic(in, in.out.mode.rounding);
}

}  // namespace

bool decode_convert(Decoder& in) {
  if (in.opcode() != "cvt") return false;
  const Type to = in.take_type();
  const Type from = in.take_type();
  for (const Type& type : {to, from})
    if (!type.is_integer() && type.kind != Type::floating) refuse("cvt takes no .{}", type.name);
  in.out.mode = {.from_signed = from.is_signed(),
                 .to_signed = to.is_signed(),
                 .from_bits = uint8_t(from.bits),
                 .to_bits = uint8_t(to.bits)};
  const uint32_t register_bits = std::max(in.register_bits(in.peek_operand()), to.bits);
  in.result(to, to.is_integer() ? Fit::or_wider : Fit::exact);
  in.input(from, Fit::or_wider);
  if (to.is_integer())
    decode_to_integer(in, register_bits, from);
  else if (from.is_integer())
    decode_from_integer(in, to, from);
  else
    decode_between_floats(in, to, from);
  return true;
}

}  // namespace heddle::sim
