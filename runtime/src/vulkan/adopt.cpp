// The caller's own device, buffers and command buffers.
#include <algorithm>
#include <span>

#include "heddle/ir/detail/fail.hpp"
#include "vulkan/dispatches.hpp"
#include "vulkan/vulkan_backend.hpp"

namespace heddle {
namespace {

using namespace detail;

template <class Handle>
void require(Handle handle, std::string_view name) {
  if (handle == Handle{}) reject("{} is null", name);
}

std::shared_ptr<Instance> adopt_instance(PFN_vkGetInstanceProcAddr find, VkInstance handle,
                                         bool has_debug_utils) {
  require(find, "get_instance_proc_addr");
  require(handle, "instance");
  auto instance = std::make_shared<Instance>(find, handle, has_debug_utils);
  if (instance->api().GetPhysicalDeviceFeatures2 == nullptr)
    reject("get_instance_proc_addr does not give the functions of Vulkan 1.1 for this instance");
  return instance;
}

bool has_debug_utils(const VkInstanceCreateInfo& info) {
  return std::ranges::count(std::span(info.ppEnabledExtensionNames, info.enabledExtensionCount),
                            std::string_view(VK_EXT_DEBUG_UTILS_EXTENSION_NAME)) != 0;
}

FeatureSet enabled_features(const VulkanApi& api, const VulkanHandles& given) {
  const VkApplicationInfo* application = given.instance_info->pApplicationInfo;
  if (application == nullptr || application->apiVersion < VK_API_VERSION_1_1)
    reject("instance_info is for Vulkan 1.0, and heddle needs an apiVersion of 1.1 or later");
  VkPhysicalDeviceProperties properties;
  api.GetPhysicalDeviceProperties(given.physical_device, &properties);
  FeatureSet enabled = FeatureSet::enabled_by(
      *given.device_info, std::min(application->apiVersion, properties.apiVersion));
  if (enabled.has(Feature::memory_model) && !enabled.has(Feature::device_scope)) {
    fail(ErrorKind::unsupported,
         "vulkanMemoryModel is enabled without vulkanMemoryModelDeviceScope, which forbids the "
         "atomics that kernels use. Enable both, or neither");
  }
  if (given.descriptors_only) enabled.features.erase(Feature::addresses);
  return enabled;
}

void check_usable(const Capabilities& capabilities) {
  if (!capabilities.problem.empty())
    fail(ErrorKind::device, "{} cannot be used: {}", capabilities.description,
         capabilities.problem);
}

void take_queue(Capabilities& capabilities, const VulkanApi& api, const VulkanQueue& queue) {
  require(queue.queue, "queue");
  if (bool(queue.lock) != bool(queue.unlock))
    reject("a queue needs both lock and unlock, or neither");
  const auto families = enumerate<VkQueueFamilyProperties>(
      api.GetPhysicalDeviceQueueFamilyProperties, capabilities.physical);
  if (queue.family >= families.size() ||
      (families[queue.family].queueFlags & VK_QUEUE_COMPUTE_BIT) == 0)
    reject("{} has no queue family {} that can compute", capabilities.description, queue.family);
  capabilities.queue_family = queue.family;
  capabilities.timestamp_bits = families[queue.family].timestampValidBits;
}

const std::shared_ptr<Context>& adopted_context(const Device& device) {
  const auto* backend = dynamic_cast<const VulkanBackend*>(&Internals::of(device));
  if (backend == nullptr || !backend->context->is_adopted)
    reject("{} is not a device from adopt_vulkan_device", device.info().id);
  return backend->context;
}

void check_buffer(const Context& context, const VulkanBuffer& given) {
  require(given.buffer, "the VkBuffer");
  if (given.size == 0 || given.size == VK_WHOLE_SIZE)
    reject("an adopted buffer needs its size in bytes, which is not 0 or VK_WHOLE_SIZE");
  if (given.offset % 4 != 0 || given.size % 4 != 0) {
    reject(
        "cannot adopt {} bytes from byte {}: kernels work in whole words, so both must be "
        "multiples of 4. Adopt more, and take a view",
        given.size, given.offset);
  }
  if (!context.capabilities.target.device_addresses) {
    if ((given.usage & VK_BUFFER_USAGE_STORAGE_BUFFER_BIT) == 0)
      reject("an adopted buffer's usage needs VK_BUFFER_USAGE_STORAGE_BUFFER_BIT");
  } else if ((given.usage & VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT) == 0) {
    reject(
        "an adopted buffer's usage needs VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT, unless the "
        "device is adopted with descriptors_only");
  }
  // Vulkan does not tell a buffer's size, but its memory is no smaller.
  VkMemoryRequirements memory;
  context.api.GetBufferMemoryRequirements(context.device, given.buffer, &memory);
  if (given.offset > memory.size || given.size > memory.size - given.offset) {
    reject("{} bytes from byte {} do not lie in a VkBuffer of at most {}", given.size, given.offset,
           memory.size);
  }
}

}  // namespace

VulkanFeatures::VulkanFeatures(PFN_vkGetInstanceProcAddr get_instance_proc_addr,
                               VkInstance instance, VkPhysicalDevice physical_device) {
  require(physical_device, "physical_device");
  const std::shared_ptr<Instance> adopted = adopt_instance(get_instance_proc_addr, instance, false);
  const Capabilities capabilities(adopted->api(), physical_device, false);
  check_usable(capabilities);
  request_ = std::make_shared<FeatureRequest>(capabilities.used);
}

std::vector<std::string> VulkanFeatures::extension_names() const {
  return {request_->wanted().extensions.begin(), request_->wanted().extensions.end()};
}

std::vector<std::string> VulkanFeatures::feature_names() const {
  std::vector<std::string> names;
  for (const Feature feature : request_->wanted().features) names.emplace_back(name_of(feature));
  return names;
}

void VulkanFeatures::add_to(VkDeviceCreateInfo& info) { request_->add_to(info); }

Device adopt_vulkan_device(const VulkanHandles& handles, const DeviceOptions& options) {
  require(handles.instance_info, "instance_info");
  require(handles.physical_device, "physical_device");
  require(handles.device, "device");
  require(handles.device_info, "device_info");
  if (options.validate)
    reject("heddle cannot validate an adopted device. Enable the layers on the instance");
  const std::shared_ptr<Instance> instance = adopt_instance(
      handles.get_instance_proc_addr, handles.instance, has_debug_utils(*handles.instance_info));
  const VulkanApi& api = instance->api();
  Capabilities capabilities(api, handles.physical_device, enabled_features(api, handles));
  check_usable(capabilities);
  if (handles.queue) take_queue(capabilities, api, *handles.queue);
  const auto context = std::make_shared<Context>(instance, capabilities, api, handles.device);
  if (capabilities.target.device_addresses && context->address_function() == nullptr)
    reject("device_info enables bufferDeviceAddress, but the device was not made with it");
  auto backend = std::make_unique<VulkanBackend>(context, handles.queue);
  backend->info = capabilities.info_with("vulkan:adopted");
  return Internals::device(std::move(backend), options);
}

Buffer adopt_vulkan_buffer(const Device& device, const VulkanBuffer& buffer) {
  const Context& context = *adopted_context(device);
  check_buffer(context, buffer);
  // Alignment is that of the address where kernels are given one, and otherwise of the offset.
  const VkDeviceAddress base =
      context.capabilities.target.device_addresses ? context.address_of(buffer.buffer) : 0;
  const uint64_t misalignment = (base + buffer.offset) % kAllocationAlignment;
  auto allocation = std::make_shared<VulkanAllocation>();
  allocation->buffer = buffer.buffer;
  allocation->usage = buffer.usage;
  allocation->space = number_of(buffer.buffer);
  allocation->start = buffer.offset - misalignment;
  allocation->address = base + allocation->start;
  return Internals::adopt(device, std::move(allocation), misalignment, buffer.size);
}

VulkanBuffer vulkan_buffer_of(const Buffer& buffer) {
  const auto* allocation = dynamic_cast<const VulkanAllocation*>(Internals::of(buffer).get());
  if (allocation == nullptr) reject("this buffer is not on a Vulkan device");
  return {allocation->buffer, allocation->start + buffer.offset(), buffer.size(),
          allocation->usage};
}

VulkanCommands::VulkanCommands(const Device& device, const Commands& commands) {
  const std::shared_ptr<Context>& context = adopted_context(device);
  context->check_alive("prepare commands");
  dispatches_ = std::make_shared<const Dispatches>(
      context, Internals::launches_on(device, commands), Timing::off);
  Internals::of(device).ledger->barriers += dispatches_->barriers();
}

void record_vulkan(const VulkanCommands& commands, VkCommandBuffer command_buffer) {
  require(command_buffer, "the VkCommandBuffer");
  if (!commands.dispatches_) reject("these VulkanCommands were moved from");
  commands.dispatches_->record(command_buffer);
}

}  // namespace heddle
