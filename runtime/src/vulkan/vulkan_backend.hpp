#pragma once

#include <optional>

#include "vulkan/allocator.hpp"
#include "vulkan/queue.hpp"

namespace heddle::detail::inline runtime {

class VulkanBackend final : public Backend {
 public:
  /// With no queue it can still allocate and compile.
  VulkanBackend(std::shared_ptr<Context> opened, std::optional<VulkanQueue> queue);
  ~VulkanBackend() override;

  std::shared_ptr<Allocation> allocate(uint64_t bytes) override;
  void write(const std::shared_ptr<Allocation>& to, uint64_t offset,
             std::span<const std::byte> bytes) override;
  void read(const std::shared_ptr<Allocation>& from, uint64_t offset,
            std::span<std::byte> bytes) override;
  std::shared_ptr<CompiledKernel> compile(const Program& program, const LegalProgram& legal,
                                          const DiskCache& cache, const Dump& dump) override;
  std::shared_ptr<Recorded> record(Launches launches, Timing timing) override;
  std::shared_ptr<Completion> submit(const std::shared_ptr<Recorded>& recorded) override;
  std::optional<uint64_t> free_bytes() override {
    return context->capabilities.free_bytes(context->api);
  }

  std::shared_ptr<Context> context;

 private:
  /// `doing` completes "cannot …".
  void require_queue(std::string_view doing) const;
  std::shared_ptr<VulkanAllocation> allocate_from(Allocator& allocator, uint64_t bytes);
  std::shared_ptr<Completion> copy(const std::shared_ptr<Allocation>& from, uint64_t from_offset,
                                   const std::shared_ptr<Allocation>& to, uint64_t to_offset,
                                   uint64_t size);

  std::shared_ptr<Allocator> memory_;
  std::shared_ptr<Allocator> staging_;
  std::shared_ptr<Queue> queue_;
};

}  // namespace heddle::detail::inline runtime
