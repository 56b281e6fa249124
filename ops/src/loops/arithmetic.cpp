#include "heddle/ops/arithmetic.hpp"

#include <cfloat>
#include <numbers>

#include "reject.hpp"

namespace heddle {

Scalar computed_in_or_i64(Scalar a, Scalar b) {
  if (is_float(a) || is_float(b)) return f32;
  return a == i64 || b == i64 ? i64 : a == u32 || b == u32 ? u32 : i32;
}

Scalar computed_in(Scalar a, Scalar b) {
  const Scalar type = computed_in_or_i64(a, b);
  if (type == i64) ops::reject("it does not compute in i64. Convert to i32 or f32 with math.cast");
  return type;
}

Expr activate(std::string_view activation, Expr x) {
  if (activation == "relu") return select(x < 0, 0, x);
  // A gate of 0 then gives 0 for -inf too. NaN comes through the gate.
  const auto finite = [&] { return max(x, -FLT_MAX); };
  if (activation == "gelu") return finite() * 0.5 * (erf(x * std::sqrt(0.5)) + 1);
  if (activation == "gelu_tanh")
    return finite() * 0.5 *
           (tanh(x * (x * x * 0.044715 + 1) * std::sqrt(2 / std::numbers::pi)) + 1);
  if (activation != "silu" && activation != "sigmoid") return x;
  // The exponent is never positive, so nothing overflows.
  const Expr decay = exp(-abs(x));
  if (activation == "sigmoid") return select(x < 0, decay, 1.0F) / (decay + 1);
  return select(x < 0, finite() * decay, x) / (decay + 1);
}

}  // namespace heddle
