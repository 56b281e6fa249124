#pragma once

#include "heddle/registry/op.hpp"

namespace heddle::detail::inline ops {

void add_scheme_quantize_cases(std::vector<Case>& cases);
void add_scheme_dequantize_cases(std::vector<Case>& cases);

}  // namespace heddle::detail::inline ops
