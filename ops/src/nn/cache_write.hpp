#pragma once

#include "heddle/registry/op.hpp"

namespace heddle::detail::inline ops {

std::vector<Program> build_cache_write(const BuildContext& context);

}  // namespace heddle::detail::inline ops
