#include "vulkan/vulkan.hpp"

#include "heddle/ir/detail/fail.hpp"
#include "vulkan/vulkan_backend.hpp"

namespace heddle::detail::inline runtime {
namespace {

DeviceInfo describe(size_t index, const Capabilities& capabilities, bool portable) {
  return capabilities.info_with(fmt::format("vulkan:{}{}", index, portable ? ":portable" : ""));
}

Device open_one(const std::shared_ptr<Instance>& instance, VkPhysicalDevice physical, size_t index,
                bool portable, const DeviceOptions& options) {
  const Capabilities capabilities(instance->api(), physical, portable);
  const DeviceInfo info = describe(index, capabilities, portable);
  const auto refuse = [&](std::string_view why) {
    fail(ErrorKind::device, "{} ({}) cannot be used: {}", info.id, info.description, why);
  };
  if (!info.problem.empty()) refuse(info.problem);
  const auto context = std::make_shared<Context>(instance, capabilities, instance->api());
  VulkanQueue queue{.family = capabilities.queue_family};
  context->api.GetDeviceQueue(context->device, queue.family, 0, &queue.queue);
  auto backend = std::make_unique<VulkanBackend>(context, queue);
  backend->info = info;
  Target& target = backend->target;
  Device device = Internals::device(std::move(backend), options);
  if (!capabilities.is_software) return device;

  // A software driver is one known program, so what it does can stand in for what it promises.
  target.exact_f16 = capabilities.has_float16;
  const ProbeResult found = probe(device);
  if (!found.finishes_long_loops) refuse(kEndsLoops);
  target.exact_f16 = target.exact_f16 && found.exact_f16;
  Ledger& ledger = *Internals::of(device).ledger;
  ledger.compiles = ledger.disk_hits = ledger.compile_ns = ledger.allocations = 0;
  return device;
}

}  // namespace

Listing list_vulkan_devices() {
  const Instance instance(false);
  Listing listing;
  bool has_card = false;
  for (VkPhysicalDevice physical : instance.devices()) {
    const Capabilities capabilities(instance.api(), physical, false);
    listing.devices.push_back(describe(listing.devices.size(), capabilities, false));
    has_card = has_card || !capabilities.is_software;
  }
  if (!has_card) {
    listing.why_no_card = instance.with_loader_errors(
        listing.devices.empty() ? "Vulkan lists no device" : "Vulkan lists only software devices");
  }
  return listing;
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
  if (count == 0)
    fail(ErrorKind::device, "{}", instance->with_loader_errors("Vulkan lists no device"));
  return first_that_opens(count, open);
}

VulkanApi& driver_table(const Device& device) {
  return dynamic_cast<VulkanBackend&>(Internals::of(device)).context->api;
}

}  // namespace heddle::detail::inline runtime
