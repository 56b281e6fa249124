// heddle in the caller's CUDA context, on its streams and its memory. This needs no CUDA header,
// and agrees with cuda.h and cuda_runtime.h. Nothing here changes the thread's current context.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "heddle/runtime/device.hpp"

struct CUctx_st;
struct CUstream_st;

namespace heddle {

struct CudaHandles {
  CUctx_st* context = nullptr;  ///< A `CUcontext`.
  /// The `CUstream` that orders the device's submits, transfers, allocations and frees. Null is the
  /// default stream.
  CUstream_st* stream = nullptr;
  /// The driver that made them, as `dlopen` takes it. The process must have loaded it.
  std::string library = "libcuda.so.1";
};

/// A device in the caller's context. heddle destroys neither handle, so they must outlive the
/// device and all that was made with it.
Device adopt_cuda_device(const CudaHandles& handles, const DeviceOptions& options = {});
/// Those of any CUDA device, adopted or opened.
CudaHandles cuda_handles(const Device& device);

struct CudaBufferOptions {
  /// Kept until the last view of the buffer has gone, and the device's stream has finished the work
  /// that it had then.
  std::shared_ptr<const void> owner = {};
  /// Then a launch or a transfer that would write to it is an error.
  bool read_only = false;
};

/// A buffer over the caller's memory, which heddle never frees. `address` is a `CUdeviceptr`, and
/// is taken on trust: this makes no call to the driver.
Buffer adopt_cuda_buffer(const Device& device, uint64_t address, uint64_t bytes,
                         const CudaBufferOptions& options = {});
/// The `CUdeviceptr` of a buffer's first byte.
uint64_t cuda_address(const Buffer& buffer);

/// Launches the kernels on any stream of the device's context, and does nothing else, so the stream
/// may be being captured. Keep `commands` until they have run, or while a captured graph may run.
void launch_cuda(const Device& device, const Commands& commands, CUstream_st* stream);
/// Waits for every stream of the device's context, as before freeing what others may be reading.
void wait_for_cuda_context(const Device& device);

}  // namespace heddle
