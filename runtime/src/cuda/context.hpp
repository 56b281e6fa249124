#pragma once

#include <memory>
#include <new>
#include <utility>

#include "cuda/driver.hpp"

namespace heddle::detail {

/// A card's primary context, which other libraries in the process share, with a stream and a memory
/// pool of heddle's own. All of a device's work goes through that one stream, and so is in order.
class CudaContext {
 public:
  /// Makes the context the calling thread's while it lives, and then restores the caller's own.
  class Current {
   public:
    /// Fails if it cannot, since later calls would then act on the caller's context.
    explicit Current(const CudaContext& context);
    /// For destructors, which can only try.
    Current(const CudaContext& context, std::nothrow_t) noexcept;
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();

   private:
    const CudaApi& api_;
    CUresult pushed_;
  };

  CudaContext(const CudaApi& functions, std::shared_ptr<Card> listed);
  CudaContext(const CudaContext&) = delete;
  CudaContext& operator=(const CudaContext&) = delete;
  ~CudaContext();

  /// Waits for the stream. A failure is left for whoever waits for the work itself.
  void drain() const noexcept;

  CudaApi api;
  std::shared_ptr<Card> card;
  CUstream stream = nullptr;
  CUmemoryPool pool = nullptr;  ///< Null if the card has no pools.

 private:
  explicit CudaContext(const CudaApi& functions) : api(functions) {}

  CUcontext primary_ = nullptr;
};

/// Owns an event, a module, a graph or pinned memory. `Destroy` is a member of `CudaApi`.
template <class Handle, auto Destroy>
class CudaHandle {
 public:
  explicit CudaHandle(std::shared_ptr<CudaContext> context) : context_(std::move(context)) {}
  CudaHandle(CudaHandle&& other) noexcept
      : handle(std::exchange(other.handle, nullptr)), context_(std::move(other.context_)) {}
  CudaHandle& operator=(CudaHandle&&) = delete;
  ~CudaHandle() {
    if (handle == nullptr) return;
    const CudaContext::Current current(*context_, std::nothrow);
    (context_->api.*Destroy)(handle);
  }

  Handle handle = nullptr;

 private:
  std::shared_ptr<CudaContext> context_;
};

using CudaEvent = CudaHandle<CUevent, &CudaApi::cuEventDestroy_v2>;

/// The context must be current.
CudaEvent make_event(const std::shared_ptr<CudaContext>& context, CudaFlag flag);

}  // namespace heddle::detail
