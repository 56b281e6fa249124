#include "cuda/context.hpp"

namespace heddle::detail {

CudaContext::Current::Current(const CudaContext& context, std::nothrow_t) noexcept
    : api_(context.api), pushed_(api_.cuCtxPushCurrent_v2(context.primary_)) {}

CudaContext::Current::Current(const CudaContext& context) : Current(context, std::nothrow) {
  api_.check(pushed_, "use the CUDA context");
}

CudaContext::Current::~Current() {
  CUcontext popped = nullptr;
  if (pushed_ == CUDA_SUCCESS) api_.cuCtxPopCurrent_v2(&popped);
}

// Because this delegates, the destructor runs if it throws.
CudaContext::CudaContext(const CudaApi& functions, std::shared_ptr<Card> listed)
    : CudaContext(functions) {
  card = std::move(listed);
  api.check(api.cuDevicePrimaryCtxRetain(&primary_, card->device), "open the CUDA device");
  const Current current(*this);
  api.check(api.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "make a CUDA stream");
  if (!card->has_pools) return;
  const CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                  .location = {CU_MEM_LOCATION_TYPE_DEVICE, card->device}};
  api.check(api.cuMemPoolCreate(&pool, &properties), "make a memory pool");
  // By default a pool gives its free memory back at every wait.
  uint64_t kept_bytes = UINT64_MAX;
  api.check(api.cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept_bytes),
            "make a memory pool");
}

CudaContext::~CudaContext() {
  if (primary_ == nullptr) return;
  if (stream != nullptr) {
    drain();
    const Current current(*this, std::nothrow);
    if (pool != nullptr) api.cuMemPoolDestroy(pool);
    api.cuStreamDestroy_v2(stream);
  }
  api.cuDevicePrimaryCtxRelease_v2(card->device);
}

void CudaContext::drain() const noexcept {
  const Current current(*this, std::nothrow);
  api.cuStreamSynchronize(stream);
}

CudaEvent make_event(const std::shared_ptr<CudaContext>& context, CudaFlag flag) {
  CudaEvent event(context);
  context->api.check(context->api.cuEventCreate(&event.handle, flag), "make a CUDA event");
  return event;
}

}  // namespace heddle::detail
