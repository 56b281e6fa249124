#include "vulkan/allocator.hpp"

#include <algorithm>
#include <array>
#include <bitset>
#include <functional>

#include "heddle/ir/detail/fail.hpp"

namespace heddle::detail::inline runtime {
namespace {

constexpr uint64_t kBlockBytes = 64 << 20;
/// lavapipe runs a loop's body once more with every lane off, and loads from addresses anyway.
constexpr uint64_t kSpareBytes = 64 << 10;

}  // namespace

VulkanAllocation::~VulkanAllocation() {
  if (allocator) allocator->release(*this);
}

std::vector<uint32_t> Allocator::memory_types(const VkMemoryRequirements& needs) const {
  VkPhysicalDeviceMemoryProperties memory;
  context_->api.GetPhysicalDeviceMemoryProperties(context_->capabilities.physical, &memory);
  // Vulkan promises every buffer a local type and a coherent one, so nothing needs flushing.
  constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  constexpr VkMemoryPropertyFlags kCoherent =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  constexpr VkMemoryPropertyFlags kCached = kCoherent | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
  // An integrated GPU's local heap may be a small part of memory that is all as fast. A card that
  // worked from the host's memory would only be silently slow.
  const std::array<VkMemoryPropertyFlags, 2> wishes =
      use_ == Use::staging ? std::array{kCached, kCoherent}
                           : std::array{kLocal, context_->capabilities.is_discrete ? kLocal : 0U};
  std::vector<uint32_t> types;
  std::bitset<VK_MAX_MEMORY_HEAPS> heaps;
  for (const VkMemoryPropertyFlags wish : wishes) {
    // Plainer and faster types are listed first. Any further flag needs a feature.
    for (uint32_t type = 0; type < memory.memoryTypeCount; ++type) {
      const auto [flags, heap] = memory.memoryTypes[type];
      if ((needs.memoryTypeBits >> type & 1) == 0 || (flags & wish) != wish ||
          (flags & ~(kLocal | kCached)) != 0 || heaps[heap] ||
          needs.size > memory.memoryHeaps[heap].size)
        continue;
      heaps.set(heap);
      types.push_back(type);
    }
  }
  return types;
}

Unique<VkDeviceMemory> Allocator::allocate_memory(const VkMemoryRequirements& needs, bool addressed,
                                                  std::string_view doing) const {
  const VkMemoryAllocateFlagsInfo flags{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                        .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  VkDeviceMemory memory = VK_NULL_HANDLE;
  VkResult result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
  for (const uint32_t type : memory_types(needs)) {
    const VkMemoryAllocateInfo info{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                    .pNext = addressed ? &flags : nullptr,
                                    .allocationSize = needs.size,
                                    .memoryTypeIndex = type};
    result = context_->api.AllocateMemory(context_->device, &info, nullptr, &memory);
    if (result != VK_ERROR_OUT_OF_DEVICE_MEMORY) break;
  }
  context_->check(result, doing);
  return {context_, memory, context_->api.FreeMemory};
}

VkBufferUsageFlags Allocator::usage() const {
  VkBufferUsageFlags flags = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
  if (use_ == Use::staging) return flags;
  if (context_->capabilities.target.device_addresses)
    flags |= VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  return flags | VK_BUFFER_USAGE_STORAGE_BUFFER_BIT;
}

Allocator::Block Allocator::make_block(uint64_t size) const {
  const VulkanApi& api = context_->api;
  const bool addressed = (usage() & VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT) != 0;
  const std::string doing = fmt::format("allocate {} bytes", size);
  if (size + kSpareBytes > context_->capabilities.max_allocation) {
    fail(ErrorKind::out_of_memory, "could not {}: the device's limit for one buffer is {}", doing,
         context_->capabilities.max_allocation - kSpareBytes);
  }
  const VkBufferCreateInfo buffer{
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = size + kSpareBytes, .usage = usage()};
  Block block{.buffer = {context_, api.CreateBuffer, api.DestroyBuffer, buffer, doing},
              .size = size,
              .gaps = {{0, size}}};

  VkMemoryRequirements needs;
  api.GetBufferMemoryRequirements(context_->device, *block.buffer, &needs);
  // A driver need not report this one: passing it is undefined.
  const uint32_t objects = ++context_->memory_objects;
  block.counted.reset(context_.get());
  if (objects > context_->capabilities.max_memory_objects) {
    fail(ErrorKind::out_of_memory, "could not {}: the device allows {} blocks of memory", doing,
         context_->capabilities.max_memory_objects);
  }
  block.memory = allocate_memory(needs, addressed, doing);
  context_->check(api.BindBufferMemory(context_->device, *block.buffer, *block.memory, 0), doing);
  const char* name = use_ == Use::staging ? "heddle staging" : "heddle buffers";
  context_->set_name(VK_OBJECT_TYPE_BUFFER, number_of(*block.buffer), name);
  context_->set_name(VK_OBJECT_TYPE_DEVICE_MEMORY, number_of(*block.memory), name);
  if (addressed) block.address = context_->address_of(*block.buffer);
  if (use_ == Use::staging) {
    void* mapped = nullptr;
    context_->check(api.MapMemory(context_->device, *block.memory, 0, VK_WHOLE_SIZE, 0, &mapped),
                    doing);
    block.mapped = static_cast<std::byte*>(mapped);
  }
  return block;
}

Allocator::Block Allocator::make_block_for(uint64_t size) const {
  // A large buffer has a block to itself, so at most a quarter of a shared one goes to waste.
  try {
    if (size <= kBlockBytes / 4) return make_block(kBlockBytes);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::out_of_memory) throw;
  }
  return make_block(size);
}

void Allocator::trim() {
  const std::scoped_lock lock(mutex_);
  blocks_.remove_if(std::mem_fn(&Block::is_unused));
}

std::shared_ptr<VulkanAllocation> Allocator::allocate(uint64_t bytes) {
  const uint64_t size = (std::max<uint64_t>(bytes, 1) + kAllocationAlignment - 1) /
                        kAllocationAlignment * kAllocationAlignment;
  auto allocation = std::make_shared<VulkanAllocation>();
  const std::scoped_lock lock(mutex_);
  for (auto block = blocks_.begin();; ++block) {
    if (block == blocks_.end()) block = blocks_.insert(block, make_block_for(size));
    const auto gap = std::ranges::find_if(
        block->gaps, [&](const auto& candidate) { return candidate.second >= size; });
    if (gap == block->gaps.end()) continue;
    const auto [offset, room] = *gap;
    if (room > size) block->gaps.emplace(offset + size, room - size);
    block->gaps.erase(gap);
    allocation->buffer = *block->buffer;
    allocation->usage = usage();
    allocation->space = number_of(*block->buffer);
    allocation->start = offset;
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
  auto gap = block->gaps.emplace(allocation.start, allocation.reserved).first;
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

}  // namespace heddle::detail::inline runtime
