#pragma once

#include <array>
#include <mutex>
#include <optional>

#include "backend.hpp"
#include "cuda/context.hpp"

namespace heddle::detail {

/// Memory from the pool. It is freed in stream order, so it may go while launches still use it.
class CudaAllocation final : public Allocation {
 public:
  CudaAllocation(std::shared_ptr<CudaContext> context, uint64_t bytes);
  ~CudaAllocation() override;

  static CUdeviceptr address_of(const Allocation& allocation) {
    return static_cast<const CudaAllocation&>(allocation).address_;
  }

 private:
  std::shared_ptr<CudaContext> context_;
  CUdeviceptr address_ = 0;
};

/// Transfers through a ring of pinned buffers. A write waits only when the ring has gone round, so
/// the host fills one buffer while the card empties another.
class Staging {
 public:
  static constexpr size_t kPieceBytes = 2 << 20;
  static constexpr size_t kSlots = 8;

  explicit Staging(std::shared_ptr<CudaContext> context) : context_(std::move(context)) {}
  ~Staging() { context_->drain(); }

  void write(CUdeviceptr to, std::span<const std::byte> bytes);
  void read(CUdeviceptr from, std::span<std::byte> bytes);

 private:
  struct Pinned {
    CudaHandle<void*, &CudaApi::cuMemFreeHost> memory;
    CudaEvent last_copy;
  };
  struct Slot {
    std::mutex mutex;
    std::optional<Pinned> pinned;
  };

  /// Calls `use` with the next buffer, once its last copy is over.
  void with_next(const std::function<void(const Pinned&)>& use);

  std::shared_ptr<CudaContext> context_;
  std::array<Slot, kSlots> slots_;
  std::atomic<size_t> turn_ = 0;
};

}  // namespace heddle::detail
