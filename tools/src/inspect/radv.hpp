#pragma once

#include <optional>
#include <string_view>

#include "heddle/runtime/detail/driver_compiler.hpp"

namespace heddle::tools {

/// RADV as a device with no hardware, of the family of `rdna2` or `rdna3`. It comes from the folder
/// `HEDDLE_RADV_DIR`, or else from the system's drivers. This changes the environment, and forks,
/// so it must come before any other use of Vulkan or of threads.
std::optional<detail::DriverCompiler> open_radv(std::string_view target);

}  // namespace heddle::tools
