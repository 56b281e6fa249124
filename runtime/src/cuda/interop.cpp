// What heddle/runtime/cuda.hpp declares.
#include <algorithm>

#include "cuda/cuda.hpp"
#include "cuda/memory.hpp"
#include "cuda/recording.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/runtime/cuda.hpp"
#include "heddle/runtime/detail/cuda_stream.hpp"

namespace heddle {
namespace {

using namespace detail;

/// Checks that the handles belong together, and gives the place of their card in the driver's list.
size_t card_of(const CudaDriver& driver, const CudaHandles& handles) {
  const CudaApi& api = driver.api;
  const CurrentContext current(api, handles.context);
  CUcontext of_stream = nullptr;
  api.check(api.cuStreamGetCtx(handles.stream, &of_stream), "examine the CUDA stream");
  if (of_stream != handles.context) reject("the CUDA stream belongs to another context");
  CUdevice device = 0;
  api.check(api.cuCtxGetDevice(&device), "examine the CUDA context");
  const auto card = std::ranges::find(driver.cards, device, &Card::device);
  if (card == driver.cards.end())
    fail(ErrorKind::device, "the context is on device {}, which the driver does not list", device);
  return size_t(card - driver.cards.begin());
}

}  // namespace

Device adopt_cuda_device(const CudaHandles& handles, const DeviceOptions& options) {
  if (handles.context == nullptr) reject("the CUDA context to adopt is null");
  const CudaDriver& driver = loaded_driver(handles.library);
  return open_card(driver, card_of(driver, handles), options, &handles);
}

CudaHandles cuda_handles(const Device& device) {
  const CudaContext& context = cuda_context(device);
  return {context.handle, context.stream, context.api.library};
}

Buffer adopt_cuda_buffer(const Device& device, uint64_t address, uint64_t bytes,
                         const CudaBufferOptions& options) {
  const std::shared_ptr<CudaContext>& context = shared_cuda_context(device);
  if (address == 0 && bytes > 0) reject("the address of the {} bytes to adopt is null", bytes);
  if (bytes > UINT64_MAX - address)
    reject("{} bytes from {:#x} pass the last address", bytes, address);
  const uint64_t misalignment = address % kAllocationAlignment;
  auto allocation =
      std::make_shared<AdoptedCudaMemory>(context, address - misalignment, options.owner);
  allocation->is_read_only = options.read_only;
  return Internals::adopt(device, std::move(allocation), misalignment, bytes);
}

uint64_t cuda_address(const Buffer& buffer) {
  const auto* memory = dynamic_cast<const CudaMemory*>(Internals::of(buffer).get());
  if (memory == nullptr) reject("this buffer is not on a CUDA device");
  return memory->start + buffer.offset();
}

void launch_cuda(const Device& device, const Commands& commands, CUstream stream) {
  const CudaContext& context = cuda_context(device);
  const Launches launches = Internals::launches_on(device, commands);
  const CurrentContext current(context.api, context.handle);
  launch_on(context.api, launches, stream);
}

void wait_for_cuda_context(const Device& device) {
  const CudaContext& context = cuda_context(device);
  const CurrentContext current(context.api, context.handle);
  context.api.check(context.api.cuCtxSynchronize(), "wait for the CUDA context");
}

CudaPlace detail::cuda_place(const Buffer& buffer) {
  const uint64_t address = cuda_address(buffer);
  const auto& memory = static_cast<const CudaMemory&>(*Internals::of(buffer));
  return {address, memory.context->card->device, memory.is_read_only};
}

int detail::cuda_ordinal(const Device& device) { return cuda_context(device).card->device; }

}  // namespace heddle
