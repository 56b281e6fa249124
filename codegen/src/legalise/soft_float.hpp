// IEEE 754 operations in integer code, for devices that do not promise to round to even or to
// keep subnormals.
#pragma once

#include "heddle/ir/expr.hpp"

namespace heddle::detail::inline codegen {

Expr soft_add(Expr a, Expr b);
Expr soft_mul(Expr a, Expr b);
Expr soft_div(Expr a, Expr b);
Expr soft_is_nan(Expr value);
/// From an i32 or a u32.
Expr soft_to_f32(Expr integer);
Expr soft_unpack_f16(Expr bits);
Expr soft_pack_f16(Expr value);

}  // namespace heddle::detail::inline codegen
