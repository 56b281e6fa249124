// Activations by name: relu, gelu, gelu_tanh, silu and sigmoid. Any other name changes nothing.
#pragma once

#include <string_view>

#include "heddle/ir/expr.hpp"
#include "heddle/registry/estimate.hpp"

namespace heddle::detail::inline ops {

Expr activate(std::string_view activation, Expr x);
Estimate activate_on_host(std::string_view activation, Estimate x);

}  // namespace heddle::detail::inline ops
