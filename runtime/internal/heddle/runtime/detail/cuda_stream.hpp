// For running another CUDA library's work in order with a device's own.
#pragma once

#include "heddle/runtime/detail/cuda_driver.hpp"
#include "heddle/runtime/device.hpp"

namespace heddle::detail {

/// Whether it is `cuda` or `cuda-sim`. The functions below fail for any other.
bool is_cuda(const Device& device);

/// Calls `use` with the device's stream, while its context is current.
void with_cuda_stream(const Device& device, const std::function<void(CUstream)>& use);
CUdeviceptr cuda_address(const Buffer& buffer);
/// The driver's own copy, of all of `from`.
void enqueue_cuda_copy(const Device& device, const Buffer& from, const Buffer& to);

}  // namespace heddle::detail
