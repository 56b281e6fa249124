#include "vulkan/vulkan.hpp"

#include <algorithm>

#include "heddle/ir/detail/fail.hpp"
#include "vulkan/allocator.hpp"
#include "vulkan/pipeline.hpp"
#include "vulkan/recorder.hpp"

namespace heddle::detail {
namespace {

/// Transfers go through staging memory in pieces of this size, even where the host could map the
/// device's: one path serves every device, and a write need not wait for work in flight.
constexpr size_t kStagingBytes = 16 << 20;

class VulkanBackend final : public Backend {
 public:
  explicit VulkanBackend(std::shared_ptr<Context> opened)
      : context(std::move(opened)),
        memory_(std::make_shared<Allocator>(context, Allocator::Use::device)),
        staging_(std::make_shared<Allocator>(context, Allocator::Use::staging)),
        queue_(std::make_shared<Queue>(context)) {
    target = context->capabilities.target;
    validated = context->instance->is_validated();
  }
  ~VulkanBackend() override { queue_->drain(); }

  std::shared_ptr<Allocation> allocate(uint64_t bytes) override {
    return allocate_from(*memory_, bytes);
  }

  void write(const std::shared_ptr<Allocation>& to, uint64_t offset,
             std::span<const std::byte> bytes) override {
    for (size_t done = 0; done < bytes.size(); done += kStagingBytes) {
      const auto piece = bytes.subspan(done, std::min(kStagingBytes, bytes.size() - done));
      const auto stage = allocate_from(*staging_, piece.size());
      std::ranges::copy(piece, stage->mapped);
      const std::shared_ptr<Completion> copied = copy(stage, 0, to, offset + done, piece.size());
      // Waiting after each large piece keeps a model's upload from being held twice.
      if (piece.size() > kStagingBytes / 16) copied->wait();
    }
  }

  void read(const std::shared_ptr<Allocation>& from, uint64_t offset,
            std::span<std::byte> bytes) override {
    const auto stage = allocate_from(*staging_, std::min(kStagingBytes, bytes.size()));
    for (size_t done = 0; done < bytes.size(); done += kStagingBytes) {
      const size_t size = std::min(kStagingBytes, bytes.size() - done);
      copy(from, offset + done, stage, 0, size)->wait();
      std::copy_n(stage->mapped, size, &bytes[done]);
    }
  }

  std::shared_ptr<CompiledKernel> compile(const Program&, const LegalProgram& legal,
                                          const DiskCache& cache, const Dump& dump) override {
    context->check_alive("compile a kernel");
    return std::make_shared<Pipeline>(context, legal, cache, dump, *ledger);
  }

  std::shared_ptr<Recorded> record(Launches launches, Timing timing) override {
    return queue_->record([&](CommandBuffer& commands) {
      ledger->barriers += record_launches(context, commands, launches, timing);
    });
  }

  std::shared_ptr<Completion> submit(const std::shared_ptr<Recorded>& recorded) override {
    return queue_->submit(std::static_pointer_cast<CommandBuffer>(recorded));
  }

  std::shared_ptr<Context> context;

 private:
  std::shared_ptr<VulkanAllocation> allocate_from(Allocator& allocator, uint64_t bytes) {
    context->check_alive("allocate memory");
    try {
      return allocator.allocate(bytes);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::out_of_memory) throw;
    }
    // Work in flight holds buffers that their users have dropped, and empty blocks are kept.
    queue_->finish();
    memory_->trim();
    staging_->trim();
    return allocator.allocate(bytes);
  }

  std::shared_ptr<Completion> copy(const std::shared_ptr<Allocation>& from, uint64_t from_offset,
                                   const std::shared_ptr<Allocation>& to, uint64_t to_offset,
                                   uint64_t size) {
    const auto& source = static_cast<const VulkanAllocation&>(*from);
    const auto& destination = static_cast<const VulkanAllocation&>(*to);
    return queue_->submit(queue_->record([&](CommandBuffer& commands) {
      commands.resources = {from, to};
      const VkBufferCopy region{source.offset + from_offset, destination.offset + to_offset, size};
      context->api.CmdCopyBuffer(commands.handle, source.buffer, destination.buffer, 1, &region);
      if (destination.mapped == nullptr) return;
      const VkMemoryBarrier to_host{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                    .srcAccessMask = VK_ACCESS_TRANSFER_WRITE_BIT,
                                    .dstAccessMask = VK_ACCESS_HOST_READ_BIT};
      context->api.CmdPipelineBarrier(commands.handle, VK_PIPELINE_STAGE_TRANSFER_BIT,
                                      VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &to_host, 0, nullptr, 0,
                                      nullptr);
    }));
  }

  std::shared_ptr<Allocator> memory_;
  std::shared_ptr<Allocator> staging_;
  std::shared_ptr<Queue> queue_;
};

DeviceInfo describe(size_t index, const Capabilities& capabilities, bool portable) {
  return {fmt::format("vulkan:{}{}", index, portable ? ":portable" : ""), capabilities.description,
          capabilities.problem};
}

Device open_one(const std::shared_ptr<Instance>& instance, VkPhysicalDevice physical, size_t index,
                bool portable, const DeviceOptions& options) {
  const Capabilities capabilities(instance->api(), physical, portable);
  const DeviceInfo info = describe(index, capabilities, portable);
  const auto refuse = [&](std::string_view why) {
    fail(ErrorKind::device, "{} ({}) cannot be used: {}", info.id, info.description, why);
  };
  if (!info.problem.empty()) refuse(info.problem);
  auto backend = std::make_unique<VulkanBackend>(
      std::make_shared<Context>(instance, capabilities, instance->api()));
  backend->info = info;
  Target& target = backend->target;
  Device device = Internals::device(std::move(backend), options);
  if (!capabilities.is_software) return device;

  // A software driver is one known program, so what it does can stand in for what it promises.
  target.exact_f16 = capabilities.has_float16;
  const ProbeResult found = probe(device);
  if (!found.finishes_long_loops)
    refuse("it silently ends a shader's loops after 65535 iterations. A newer Mesa does not");
  target.exact_f16 = target.exact_f16 && found.exact_f16;
  Ledger& ledger = *Internals::of(device).ledger;
  ledger.compiles = ledger.disk_hits = ledger.compile_ns = ledger.allocations = 0;
  return device;
}

}  // namespace

std::vector<DeviceInfo> list_vulkan_devices() try {
  const Instance instance(false);
  std::vector<DeviceInfo> infos;
  for (VkPhysicalDevice physical : instance.devices())
    infos.push_back(describe(infos.size(), Capabilities(instance.api(), physical, false), false));
  return infos;
} catch (const Error&) {
  return {};
}

Device open_vulkan(const VulkanChoice& choice, const DeviceOptions& options) {
  return open_vulkan(std::make_shared<Instance>(options.validate), choice, options);
}

Device open_vulkan(const std::shared_ptr<Instance>& instance, const VulkanChoice& choice,
                   const DeviceOptions& options) {
  const std::vector<VkPhysicalDevice> devices = instance->devices();
  const size_t count = devices.size();
  const auto open = [&](size_t index) {
    return open_one(instance, devices[index], index, choice.portable, options);
  };
  if (choice.index) {
    if (*choice.index < 0 || size_t(*choice.index) >= count)
      fail(ErrorKind::device, "there is no vulkan:{}: Vulkan lists {} devices", *choice.index,
           count);
    return open(size_t(*choice.index));
  }
  if (count == 0) fail(ErrorKind::device, "Vulkan lists no device");
  return first_that_opens(count, open);
}

VulkanApi& driver_table(const Device& device) {
  return dynamic_cast<VulkanBackend&>(Internals::of(device)).context->api;
}

}  // namespace heddle::detail
