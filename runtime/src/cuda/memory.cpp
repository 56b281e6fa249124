#include "cuda/memory.hpp"

#include <algorithm>
#include <cstring>

#include "heddle/ir/detail/fail.hpp"

namespace heddle::detail::inline runtime {

CudaAllocation::CudaAllocation(std::shared_ptr<CudaContext> of, uint64_t bytes)
    : CudaMemory(std::move(of)) {
  const CudaApi& api = context->api;
  const CudaContext::Current current(*context);
  context->begin_work("allocate");
  // Kernels may read whole words. Nothing more is added, so that the simulator sees any overrun.
  const size_t padded = std::max<uint64_t>((bytes + 3) / 4 * 4, 4);
  CUdeviceptr address = 0;
  const auto allocate = [&] {
    return context->pool == nullptr
               ? api.cuMemAlloc_v2(&address, padded)
               : api.cuMemAllocFromPoolAsync(&address, padded, context->pool, context->stream);
  };
  CUresult result = allocate();
  if (result == CUDA_ERROR_OUT_OF_MEMORY && context->pool != nullptr) {
    // The pool can give back only what the host has seen to be free.
    api.check(api.cuStreamSynchronize(context->stream), "finish the submitted work");
    api.check(api.cuMemPoolTrimTo(context->pool, 0), "trim the memory pool");
    result = allocate();
  }
  if (result != CUDA_SUCCESS) api.check(result, fmt::format("allocate {} bytes", bytes));
  start = address;
}

CudaAllocation::~CudaAllocation() {
  context->release([of = context.get(), address = start] {
    if (of->pool != nullptr) {
      of->api.cuMemFreeAsync(address, of->stream);
    } else {
      of->api.cuStreamSynchronize(of->stream);
      of->api.cuMemFree_v2(address);
    }
  });
}

AdoptedCudaMemory::AdoptedCudaMemory(std::shared_ptr<CudaContext> of, CUdeviceptr address,
                                     std::shared_ptr<const void> keeper)
    : CudaMemory(std::move(of)), keeper_(std::move(keeper)) {
  start = address;
}

AdoptedCudaMemory::~AdoptedCudaMemory() {
  // An owner may be null and still have a deleter.
  if (keeper_.use_count() > 0) context->hold_until_done(std::move(keeper_));
}

void Staging::with_next(const std::function<void(const Pinned&)>& use) {
  const CudaApi& api = context_->api;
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
  const CudaContext::Current current(*context_);
  context_->begin_work(kDoing);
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
  const CudaContext::Current current(*context_);
  context_->begin_work(kDoing);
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
  context_->collect();
}

}  // namespace heddle::detail::inline runtime
