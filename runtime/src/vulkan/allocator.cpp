#include "vulkan/allocator.hpp"

#include <algorithm>

#include "heddle/ir/detail/fail.hpp"

namespace heddle::detail {
namespace {

constexpr uint64_t kAlignment = 256;
constexpr uint64_t kBlockBytes = 64 << 20;
/// lavapipe runs a loop's body once more with every lane off, and loads from addresses anyway.
constexpr uint64_t kSpareBytes = 64 << 10;

}  // namespace

VulkanAllocation::~VulkanAllocation() {
  if (allocator) allocator->release(*this);
}

uint32_t Allocator::memory_type(uint32_t allowed) const {
  VkPhysicalDeviceMemoryProperties memory;
  context_->api.GetPhysicalDeviceMemoryProperties(context_->capabilities.physical, &memory);
  // Vulkan promises a type of each kind, and lists plainer and faster types first.
  const VkMemoryPropertyFlags needed =
      use_ == Use::device
          ? VkMemoryPropertyFlags{VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT}
          : VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  const VkMemoryPropertyFlags preferred =
      use_ == Use::device ? needed : needed | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
  for (const VkMemoryPropertyFlags flags : {preferred, needed}) {
    for (uint32_t type = 0; type < memory.memoryTypeCount; ++type) {
      if ((allowed >> type & 1) != 0 && (memory.memoryTypes[type].propertyFlags & flags) == flags)
        return type;
    }
  }
  fail(ErrorKind::device, "the device has no memory for {}",
       use_ == Use::device ? "buffers" : "staging");
}

Allocator::Block Allocator::make_block(uint64_t size) const {
  const VulkanApi& api = context_->api;
  const bool addressed = use_ == Use::device && context_->capabilities.target.device_addresses;
  const std::string doing = fmt::format("allocate {} bytes", size);
  if (size + kSpareBytes > context_->capabilities.max_allocation) {
    fail(ErrorKind::out_of_memory, "could not {}: the device's limit for one buffer is {}", doing,
         context_->capabilities.max_allocation - kSpareBytes);
  }
  VkBufferCreateInfo buffer{
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
      .size = size + kSpareBytes,
      .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  if (use_ == Use::device) buffer.usage |= VK_BUFFER_USAGE_STORAGE_BUFFER_BIT;
  if (addressed) buffer.usage |= VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  Block block{.buffer = {context_, api.CreateBuffer, api.DestroyBuffer, buffer, doing},
              .size = size,
              .gaps = {{0, size}}};

  VkMemoryRequirements needs;
  api.GetBufferMemoryRequirements(context_->device, *block.buffer, &needs);
  const VkMemoryAllocateFlagsInfo flags{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                        .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  const VkMemoryAllocateInfo memory{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                    .pNext = addressed ? &flags : nullptr,
                                    .allocationSize = needs.size,
                                    .memoryTypeIndex = memory_type(needs.memoryTypeBits)};
  block.memory = {context_, api.AllocateMemory, api.FreeMemory, memory, doing};
  context_->check(api.BindBufferMemory(context_->device, *block.buffer, *block.memory, 0), doing);
  if (addressed) {
    const VkBufferDeviceAddressInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                         .buffer = *block.buffer};
    block.address = api.GetBufferDeviceAddressKHR(context_->device, &info);
  }
  if (use_ == Use::staging) {
    void* mapped = nullptr;
    context_->check(api.MapMemory(context_->device, *block.memory, 0, VK_WHOLE_SIZE, 0, &mapped),
                    doing);
    block.mapped = static_cast<std::byte*>(mapped);
  }
  return block;
}

std::shared_ptr<VulkanAllocation> Allocator::allocate(uint64_t bytes) {
  const uint64_t size = (std::max<uint64_t>(bytes, 1) + kAlignment - 1) / kAlignment * kAlignment;
  auto allocation = std::make_shared<VulkanAllocation>();
  const std::scoped_lock lock(mutex_);
  for (auto block = blocks_.begin();; ++block) {
    // A large buffer has a block to itself, so at most a quarter of a shared one goes to waste.
    if (block == blocks_.end())
      block = blocks_.insert(block, make_block(size > kBlockBytes / 4 ? size : kBlockBytes));
    const auto gap = std::ranges::find_if(
        block->gaps, [&](const auto& candidate) { return candidate.second >= size; });
    if (gap == block->gaps.end()) continue;
    const auto [offset, room] = *gap;
    if (room > size) block->gaps.emplace(offset + size, room - size);
    block->gaps.erase(gap);
    allocation->buffer = *block->buffer;
    allocation->offset = offset;
    allocation->reserved = size;
    allocation->address = block->address + offset;
    allocation->mapped = block->mapped == nullptr ? nullptr : block->mapped + offset;
    allocation->allocator = shared_from_this();
    return allocation;
  }
}

void Allocator::release(const VulkanAllocation& allocation) {
  const std::scoped_lock lock(mutex_);
  const auto block = std::ranges::find(blocks_, allocation.buffer,
                                       [](const Block& candidate) { return *candidate.buffer; });
  auto gap = block->gaps.emplace(allocation.offset, allocation.reserved).first;
  const auto join_next = [&](auto first) {
    const auto next = std::next(first);
    if (next == block->gaps.end() || first->first + first->second != next->first) return;
    first->second += next->second;
    block->gaps.erase(next);
  };
  join_next(gap);
  if (gap != block->gaps.begin()) join_next(std::prev(gap));
  // One empty shared block is kept, so that short-lived buffers do not each reach the driver.
  if (block->is_unused() &&
      (block->size != kBlockBytes || std::ranges::count_if(blocks_, &Block::is_unused) > 1))
    blocks_.erase(block);
}

}  // namespace heddle::detail
