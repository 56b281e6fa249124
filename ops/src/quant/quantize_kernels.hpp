#pragma once

#include "heddle/registry/op.hpp"

namespace heddle::detail {

std::vector<Program> build_quantize(const BuildContext& context);

}  // namespace heddle::detail
