#pragma once

#include "heddle/runtime/detail/cuda_driver.hpp"
#include "heddle/runtime/device.hpp"

namespace heddle::detail::inline runtime {

/// Waits for a `cuda-sim` device, and gives what its kernels have done since the last call.
HeddleSimCounters take_simulator_counts(const Device& device);

}  // namespace heddle::detail::inline runtime
