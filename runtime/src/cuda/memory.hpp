#pragma once

#include <array>
#include <mutex>
#include <optional>

#include "backend.hpp"
#include "cuda/context.hpp"

namespace heddle::detail::inline runtime {

/// Its `start` is its address. All lie in one space, since the caller may adopt any address.
class CudaMemory : public Allocation {
 public:
  explicit CudaMemory(std::shared_ptr<CudaContext> of) : context(std::move(of)) { space = 1; }

  std::shared_ptr<CudaContext> context;
};

/// Memory from the pool. It is freed in stream order, so it may go while launches still use it.
class CudaAllocation final : public CudaMemory {
 public:
  CudaAllocation(std::shared_ptr<CudaContext> of, uint64_t bytes);
  ~CudaAllocation() override;
};

class AdoptedCudaMemory final : public CudaMemory {
 public:
  AdoptedCudaMemory(std::shared_ptr<CudaContext> of, CUdeviceptr address,
                    std::shared_ptr<const void> keeper);
  ~AdoptedCudaMemory() override;

 private:
  std::shared_ptr<const void> keeper_;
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

  /// Calls `use` with the next buffer, once its last copy is over. The context must be current.
  void with_next(const std::function<void(const Pinned&)>& use);

  std::shared_ptr<CudaContext> context_;
  std::array<Slot, kSlots> slots_;
  std::atomic<size_t> turn_ = 0;
};

}  // namespace heddle::detail::inline runtime
