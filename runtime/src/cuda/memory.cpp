#include "cuda/memory.hpp"

#include <algorithm>
#include <cstring>

#include "heddle/ir/detail/fail.hpp"

namespace heddle::detail {

CudaAllocation::CudaAllocation(std::shared_ptr<CudaContext> context, uint64_t bytes)
    : context_(std::move(context)) {
  const CudaApi& api = context_->api;
  const CudaContext::Current current(*context_);
  // Kernels may read whole words. Nothing more is added, so that the simulator sees any overrun.
  const size_t padded = std::max<uint64_t>((bytes + 3) / 4 * 4, 4);
  const auto allocate = [&] {
    return context_->pool == nullptr
               ? api.cuMemAlloc_v2(&address_, padded)
               : api.cuMemAllocFromPoolAsync(&address_, padded, context_->pool, context_->stream);
  };
  CUresult result = allocate();
  if (result == CUDA_ERROR_OUT_OF_MEMORY && context_->pool != nullptr) {
    // The pool can give back only what the host has seen to be free.
    api.check(api.cuStreamSynchronize(context_->stream), "finish the submitted work");
    api.check(api.cuMemPoolTrimTo(context_->pool, 0), "trim the memory pool");
    result = allocate();
  }
  if (result != CUDA_SUCCESS) api.check(result, fmt::format("allocate {} bytes", bytes));
}

CudaAllocation::~CudaAllocation() {
  const CudaContext::Current current(*context_, std::nothrow);
  if (context_->pool != nullptr) {
    context_->api.cuMemFreeAsync(address_, context_->stream);
  } else {
    context_->drain();
    context_->api.cuMemFree_v2(address_);
  }
}

void Staging::with_next(const std::function<void(const Pinned&)>& use) {
  const CudaApi& api = context_->api;
  const CudaContext::Current current(*context_);
  Slot& slot = slots_[turn_++ % kSlots];
  const std::scoped_lock lock(slot.mutex);
  if (slot.pinned) {
    api.check(api.cuEventSynchronize(slot.pinned->last_copy.handle), "finish the submitted work");
  } else {
    Pinned fresh{decltype(Pinned::memory)(context_), make_event(context_, CU_EVENT_DISABLE_TIMING)};
    api.check(api.cuMemAllocHost_v2(&fresh.memory.handle, kPieceBytes), "pin host memory");
    slot.pinned.emplace(std::move(fresh));
  }
  try {
    use(*slot.pinned);
  } catch (const Error&) {
    // A copy may be under way that `last_copy` does not stand for.
    context_->drain();
    throw;
  }
}

void Staging::write(CUdeviceptr to, std::span<const std::byte> bytes) {
  const CudaApi& api = context_->api;
  constexpr std::string_view kDoing = "write to the device";
  for (size_t done = 0; done < bytes.size(); done += kPieceBytes) {
    const size_t size = std::min(kPieceBytes, bytes.size() - done);
    with_next([&](const Pinned& pinned) {
      std::memcpy(pinned.memory.handle, &bytes[done], size);
      api.check(api.cuMemcpyHtoDAsync_v2(to + done, pinned.memory.handle, size, context_->stream),
                kDoing);
      api.check(api.cuEventRecord(pinned.last_copy.handle, context_->stream), kDoing);
    });
  }
}

void Staging::read(CUdeviceptr from, std::span<std::byte> bytes) {
  const CudaApi& api = context_->api;
  constexpr std::string_view kDoing = "read from the device";
  for (size_t done = 0; done < bytes.size(); done += kPieceBytes) {
    const size_t size = std::min(kPieceBytes, bytes.size() - done);
    with_next([&](const Pinned& pinned) {
      api.check(api.cuMemcpyDtoHAsync_v2(pinned.memory.handle, from + done, size, context_->stream),
                kDoing);
      api.check(api.cuEventRecord(pinned.last_copy.handle, context_->stream), kDoing);
      api.check(api.cuEventSynchronize(pinned.last_copy.handle), kDoing);
      std::memcpy(&bytes[done], pinned.memory.handle, size);
    });
  }
}

}  // namespace heddle::detail
