#pragma once

#include <string>
#include <string_view>

#include "heddle/tensor/tensor_type.hpp"

namespace heddle::tools {

/// What a matrix is, such as "a router", if llama.cpp would not quantise it. Otherwise empty.
/// `architecture` is that of a GGUF model, or empty.
std::string_view sensitive_kind(const std::string& name, const Shape& shape,
                                const std::string& architecture);

}  // namespace heddle::tools
