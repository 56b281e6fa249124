#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "backend.hpp"
#include "vulkan/context.hpp"

namespace heddle::detail::inline runtime {

class Allocator;

/// A range of one block, or of a buffer of the caller's. It begins at `start` in `buffer`.
struct VulkanAllocation final : Allocation {
  ~VulkanAllocation() override;

  VkBuffer buffer = VK_NULL_HANDLE;
  VkBufferUsageFlags usage = 0;
  uint64_t reserved = 0;
  VkDeviceAddress address = 0;           ///< Of `start`, where the target has addresses.
  std::byte* mapped = nullptr;           ///< Likewise, for staging memory.
  std::shared_ptr<Allocator> allocator;  ///< Null if it is adopted.
};

/// Hands out parts of large blocks, because a driver may allow as few as 4096 allocations.
class Allocator : public std::enable_shared_from_this<Allocator> {
 public:
  enum class Use : uint8_t { device, staging };

  Allocator(std::shared_ptr<Context> context, Use use) : context_(std::move(context)), use_(use) {}
  std::shared_ptr<VulkanAllocation> allocate(uint64_t bytes);
  void release(const VulkanAllocation& allocation);
  /// Gives empty blocks back to the driver.
  void trim();

 private:
  struct Uncount {
    void operator()(Context* context) const { --context->memory_objects; }
  };

  struct Block {
    std::unique_ptr<Context, Uncount> counted;  ///< Its share of `Context::memory_objects`.
    Unique<VkDeviceMemory> memory;
    Unique<VkBuffer> buffer;
    uint64_t size = 0;
    VkDeviceAddress address = 0;
    std::byte* mapped = nullptr;
    std::map<uint64_t, uint64_t> gaps;  ///< From offset to size.

    bool is_unused() const { return !gaps.empty() && gaps.begin()->second == size; }
  };

  VkBufferUsageFlags usage() const;
  Block make_block(uint64_t size) const;
  /// One with room for `size`, and if possible for others.
  Block make_block_for(uint64_t size) const;
  /// Those that can hold it, in the order to try them.
  std::vector<uint32_t> memory_types(const VkMemoryRequirements& needs) const;
  Unique<VkDeviceMemory> allocate_memory(const VkMemoryRequirements& needs, bool addressed,
                                         std::string_view doing) const;

  std::shared_ptr<Context> context_;
  Use use_;
  std::mutex mutex_;
  std::list<Block> blocks_;
};

}  // namespace heddle::detail::inline runtime
