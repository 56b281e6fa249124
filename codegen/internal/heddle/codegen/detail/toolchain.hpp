#pragma once

#include <string>

namespace heddle::detail::inline codegen {

/// Whether this build's shaderc knows cooperative matrices.
bool glsl_has_matrices();

/// Changes whenever `compile_glsl` could give other words for the same source.
std::string glsl_compiler_identity();

}  // namespace heddle::detail::inline codegen
