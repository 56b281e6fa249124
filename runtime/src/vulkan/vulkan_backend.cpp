#include "vulkan/vulkan_backend.hpp"

#include <algorithm>

#include "heddle/ir/detail/fail.hpp"
#include "vulkan/dispatches.hpp"

namespace heddle::detail::inline runtime {
namespace {

/// Transfers go through staging memory in pieces of this size, even where the host could map the
/// device's: one path serves every device, and a write need not wait for work in flight.
constexpr size_t kStagingBytes = 16 << 20;

bool has_usage(const Allocation& allocation, VkBufferUsageFlags usage) {
  return (static_cast<const VulkanAllocation&>(allocation).usage & usage) != 0;
}

}  // namespace

VulkanBackend::VulkanBackend(std::shared_ptr<Context> opened, std::optional<VulkanQueue> queue)
    : context(std::move(opened)),
      memory_(std::make_shared<Allocator>(context, Allocator::Use::device)),
      staging_(std::make_shared<Allocator>(context, Allocator::Use::staging)),
      queue_(queue ? std::make_shared<Queue>(context, *std::move(queue)) : nullptr) {
  target = context->capabilities.target;
  validated = context->instance->is_validated();
}

VulkanBackend::~VulkanBackend() {
  if (queue_) queue_->drain();
}

void VulkanBackend::require_queue(std::string_view doing) const {
  if (!queue_) reject("cannot {}: the Vulkan device was adopted without a queue", doing);
}

std::shared_ptr<Allocation> VulkanBackend::allocate(uint64_t bytes) {
  return allocate_from(*memory_, bytes);
}

void VulkanBackend::write(const std::shared_ptr<Allocation>& to, uint64_t offset,
                          std::span<const std::byte> bytes) {
  require_queue("write a buffer");
  if (!has_usage(*to, VK_BUFFER_USAGE_TRANSFER_DST_BIT))
    reject("cannot write a buffer that was adopted without VK_BUFFER_USAGE_TRANSFER_DST_BIT");
  for (size_t done = 0; done < bytes.size(); done += kStagingBytes) {
    const auto piece = bytes.subspan(done, std::min(kStagingBytes, bytes.size() - done));
    const auto stage = allocate_from(*staging_, piece.size());
    std::ranges::copy(piece, stage->mapped);
    const std::shared_ptr<Completion> copied = copy(stage, 0, to, offset + done, piece.size());
    // Waiting after each large piece keeps a model's upload from being held twice.
    if (piece.size() > kStagingBytes / 16) copied->wait();
  }
}

void VulkanBackend::read(const std::shared_ptr<Allocation>& from, uint64_t offset,
                         std::span<std::byte> bytes) {
  require_queue("read a buffer");
  if (!has_usage(*from, VK_BUFFER_USAGE_TRANSFER_SRC_BIT))
    reject("cannot read a buffer that was adopted without VK_BUFFER_USAGE_TRANSFER_SRC_BIT");
  const auto stage = allocate_from(*staging_, std::min(kStagingBytes, bytes.size()));
  for (size_t done = 0; done < bytes.size(); done += kStagingBytes) {
    const size_t size = std::min(kStagingBytes, bytes.size() - done);
    copy(from, offset + done, stage, 0, size)->wait();
    std::copy_n(stage->mapped, size, &bytes[done]);
  }
}

std::shared_ptr<CompiledKernel> VulkanBackend::compile(const Program&, const LegalProgram& legal,
                                                       const DiskCache& cache, const Dump& dump) {
  context->check_alive("compile a kernel");
  return std::make_shared<Pipeline>(context, legal, cache, dump, *ledger);
}

std::shared_ptr<Recorded> VulkanBackend::record(Launches launches, Timing timing) {
  require_queue("submit commands, only pass them to record_vulkan");
  if (context->capabilities.timestamp_bits == 0) timing = Timing::off;
  return queue_->record([&](CommandBuffer& commands) {
    const VulkanApi& api = context->api;
    const auto dispatches = std::make_shared<const Dispatches>(
        context, launches, timing, SubmitCutter(context->capabilities.is_discrete));
    commands.resources = {dispatches};
    if (timing == Timing::each_launch) {
      commands.timestamp_count = uint32_t(launches.size() + 1);
      const VkQueryPoolCreateInfo query{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                        .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                        .queryCount = commands.timestamp_count};
      commands.timestamps = {context, api.CreateQueryPool, api.DestroyQueryPool, query,
                             "make timestamps"};
      api.CmdResetQueryPool(commands.handles[0], *commands.timestamps, 0, query.queryCount);
    }
    dispatches->record(commands.handles[0], *commands.timestamps,
                       [&] { return commands.begin_next(); });
    ledger->barriers += dispatches->barriers();
  });
}

std::shared_ptr<Completion> VulkanBackend::submit(const std::shared_ptr<Recorded>& recorded) {
  return queue_->submit(std::static_pointer_cast<CommandBuffer>(recorded));
}

std::shared_ptr<VulkanAllocation> VulkanBackend::allocate_from(Allocator& allocator,
                                                               uint64_t bytes) {
  context->check_alive("allocate memory");
  try {
    return allocator.allocate(bytes);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::out_of_memory) throw;
  }
  // Work in flight holds buffers that their users have dropped, and empty blocks are kept.
  if (queue_) queue_->finish();
  memory_->trim();
  staging_->trim();
  return allocator.allocate(bytes);
}

std::shared_ptr<Completion> VulkanBackend::copy(const std::shared_ptr<Allocation>& from,
                                                uint64_t from_offset,
                                                const std::shared_ptr<Allocation>& to,
                                                uint64_t to_offset, uint64_t size) {
  const auto& source = static_cast<const VulkanAllocation&>(*from);
  const auto& destination = static_cast<const VulkanAllocation&>(*to);
  return queue_->submit(queue_->record([&](CommandBuffer& commands) {
    commands.resources = {from, to};
    const VkBufferCopy region{source.start + from_offset, destination.start + to_offset, size};
    context->api.CmdCopyBuffer(commands.handles[0], source.buffer, destination.buffer, 1, &region);
    if (destination.mapped == nullptr) return;
    const VkMemoryBarrier to_host{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                  .srcAccessMask = VK_ACCESS_TRANSFER_WRITE_BIT,
                                  .dstAccessMask = VK_ACCESS_HOST_READ_BIT};
    context->api.CmdPipelineBarrier(commands.handles[0], VK_PIPELINE_STAGE_TRANSFER_BIT,
                                    VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &to_host, 0, nullptr, 0,
                                    nullptr);
  }));
}

}  // namespace heddle::detail::inline runtime
