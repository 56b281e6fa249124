// The types of scale that an encoding names, in a kernel and on the host.
#include <cmath>

#include "formats/builtin.hpp"
#include "heddle/tensor/scheme.hpp"

namespace heddle::detail::inline tensor {

uint32_t bits_of_scale(Encoding::Scale scale) {
  using enum Encoding::Scale;
  if (scale == none) return 0;
  if (scale == float32) return 32;
  return scale == float16 || scale == bfloat16 || scale == eighth_float16 ? 16 : 8;
}

Expr widened_scale(Encoding::Scale scale, Expr bits) {
  using enum Encoding::Scale;
  switch (scale) {
    case none: return {};
    case float32: return bitcast(f32, bits);
    case float16: return cast(f32, bitcast(f16, cast(u16, bits)));
    case bfloat16: return cast(f32, bitcast(bf16, cast(u16, bits)));
    case ue8m0: return widen_scale(Scheme::Scale::ue8m0, bits);
    case ue4m3: return widen_scale(Scheme::Scale::ue4m3, bits);
    case half_ue4m3:
      return widened_scale(float16, select(bits == 0x7f, 0, (bits & 0x7f) << 7)) * 128;
    case eighth_float16: return widened_scale(float16, bits) * 0.125F;
    default:
      // The first is the greater where the result is subnormal.
      return bitcast(f32, max((bitcast(i32, bits) + 1) << 21, (bitcast(i32, bits) - 1) << 23));
  }
}

float scale_from_bits(Encoding::Scale scale, uint32_t bits) {
  using enum Encoding::Scale;
  switch (scale) {
    case none: return 1;
    case float32: return float(from_bits(f32, bits));
    case float16: return float(from_bits(f16, bits));
    case bfloat16: return float(from_bits(bf16, bits));
    case ue8m0: return bits == 255 ? NAN : std::ldexp(1.0F, int(bits) - 127);
    case ue4m3: return float_value(Scheme::Value::e4m3, bits % 128);
    case half_ue4m3:
      return bits == 0x7f ? 0 : bits == 0xff ? 240 : scale_from_bits(ue4m3, bits) / 2;
    case eighth_float16: return scale_from_bits(float16, bits) / 8;
    default: return std::ldexp(1.0F, int(bits) - 128);
  }
}

}  // namespace heddle::detail::inline tensor
