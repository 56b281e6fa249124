#include "math/activation.hpp"

#include <cfloat>
#include <cmath>
#include <numbers>

namespace heddle::detail::inline ops {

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

Estimate activate_on_host(std::string_view activation, Estimate x) {
  if (activation == "relu") return {x.value < 0 ? 0 : x.value, x.error};
  if (activation == "sigmoid") return x.value < 0 ? exp(x) / (1 + exp(x)) : 1 / (1 + exp(0 - x));
  if (activation != "gelu" && activation != "gelu_tanh" && activation != "silu") return x;
  if (std::isinf(x.value)) return x.value < 0 ? 0 : x.value;
  if (activation == "gelu") return 0.5 * x * (1 + erf(x * rounded(1 / std::numbers::sqrt2)));
  if (activation == "gelu_tanh")
    return 0.5 * x *
           (1 + tanh(rounded(std::numbers::sqrt2 * std::numbers::inv_sqrtpi) *
                     (x + rounded(0.044715) * x * x * x)));
  return x.value < 0 ? x * exp(x) / (1 + exp(x)) : x / (1 + exp(0 - x));
}

}  // namespace heddle::detail::inline ops
