#pragma once

#include "heddle/codegen/detail/simplifier.hpp"
#include "heddle/runtime/device.hpp"

namespace heddle::detail::inline runtime {

/// As `Device::compile`, but the device does not hold on to the kernel.
Kernel compile_once(const Device& device, const Program& program, Simplifier simplifier);

}  // namespace heddle::detail::inline runtime
