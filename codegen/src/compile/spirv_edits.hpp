// Changes to a SPIR-V module that neither GLSL nor SPIRV-Tools has a way to ask for.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace heddle::detail::inline codegen {

/// Removes an extension's declaration, and gives its words: none if there was none.
std::vector<uint32_t> take_extension(std::vector<uint32_t>& spirv, std::string_view name);
void restore_extension(std::vector<uint32_t>& spirv, const std::vector<uint32_t>& declaration);

/// Marks all float arithmetic NoContraction. Vulkan otherwise allows any identity of real numbers,
/// and Mesa makes NaN - NaN zero and x · 1e30 · 1e30 infinite. GLSL's `precise` passes `fma` over.
void pin_arithmetic(std::vector<uint32_t>& spirv);

}  // namespace heddle::detail::inline codegen
