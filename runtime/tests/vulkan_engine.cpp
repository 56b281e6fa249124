#include "vulkan_engine.hpp"

namespace heddle::testing {
namespace {

using detail::check;
using detail::Unique;

constexpr const char* kDebugUtils = VK_EXT_DEBUG_UTILS_EXTENSION_NAME;
constexpr float kPriority = 1;
constexpr VkDeviceQueueCreateInfo kQueue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                         .queueCount = 1,
                                         .pQueuePriorities = &kPriority};
constexpr uint32_t kCoherentType = 3;  // Of the strict card's.

}  // namespace

void VulkanEngine::with(const StrictCard& card, const Enable& enable,
                        const std::function<void(VulkanEngine&)>& test) {
  if (!has_strict_card()) return;
  const PFN_vkGetInstanceProcAddr loader = card.loader();
  {
    const auto instance = std::make_shared<detail::Instance>(true, loader);
    if (!instance->is_validated()) skip("Vulkan's validation layers are not installed");
    {
      VulkanEngine engine(loader, instance, card.api_version, enable);
      test(engine);
    }
    instance->check_messages();
  }
  for (const std::string& misuse : faults().misuses) FAIL_CHECK(misuse);
  for (const auto& [object, count] : faults().live) {
    if (count != 0) FAIL_CHECK(count << " of " << object << " are left");
  }
}

VulkanEngine::VulkanEngine(PFN_vkGetInstanceProcAddr loader,
                           std::shared_ptr<detail::Instance> instance, uint32_t api_version,
                           const Enable& enable)
    : handles{loader,         instance->handle(), &instance_info_, instance->devices().at(0),
              VK_NULL_HANDLE, &device_info_},
      application_{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = api_version},
      instance_info_{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                     .pApplicationInfo = &application_,
                     .enabledExtensionCount = 1,
                     .ppEnabledExtensionNames = &kDebugUtils},
      device_info_{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                   .queueCreateInfoCount = 1,
                   .pQueueCreateInfos = &kQueue},
      wanted_(loader, handles.instance, handles.physical_device) {
  const detail::VulkanApi& api = instance->api();
  enable(device_info_, wanted_);
  has_addresses_ =
      detail::FeatureSet::enabled_by(device_info_, api_version).has(detail::Feature::addresses);
  check(api.CreateDevice(handles.physical_device, &device_info_, nullptr, &handles.device),
        "make a device");
  // The context only loads the functions, and destroys the device in the end.
  const detail::Capabilities unused(api, handles.physical_device, true);
  context_ = std::make_shared<detail::Context>(std::move(instance), unused, api, handles.device);
  context_->is_adopted = false;
  context_->api.GetDeviceQueue(handles.device, 0, 0, &queue.queue);
}

VulkanEngine::Storage VulkanEngine::make_storage(size_t words) {
  const detail::VulkanApi& api = context_->api;
  VkBufferCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                          .size = 4 * words,
                          .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                   VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                   VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  if (has_addresses_) info.usage |= VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  VkBuffer buffer =
      *buffers_.emplace_back(context_, api.CreateBuffer, api.DestroyBuffer, info, "make a buffer");
  VkMemoryRequirements needs;
  api.GetBufferMemoryRequirements(handles.device, buffer, &needs);
  const VkMemoryAllocateFlagsInfo flags{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO, nullptr,
                                        VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  // lavapipe may load past the end of a buffer that it reaches by address.
  const VkMemoryAllocateInfo allocate{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                      has_addresses_ ? &flags : nullptr, needs.size + (64 << 10),
                                      kCoherentType};
  VkDeviceMemory memory =
      *memories_.emplace_back(context_, api.AllocateMemory, api.FreeMemory, allocate, "allocate");
  check(api.BindBufferMemory(handles.device, buffer, memory, needs.alignment), "bind memory");
  void* mapped = nullptr;
  check(api.MapMemory(handles.device, memory, needs.alignment, VK_WHOLE_SIZE, 0, &mapped), "map");
  const std::span contents(static_cast<uint32_t*>(mapped), words);
  std::ranges::fill(contents, 0);
  return {{buffer, 0, info.size, info.usage}, contents};
}

void VulkanEngine::run(const std::function<void(VkCommandBuffer)>& record) {
  const detail::VulkanApi& api = context_->api;
  const Unique<VkCommandPool> pool(
      context_, api.CreateCommandPool, api.DestroyCommandPool,
      VkCommandPoolCreateInfo{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO}, "make a pool");
  const Unique<VkFence> fence(context_, api.CreateFence, api.DestroyFence,
                              VkFenceCreateInfo{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO},
                              "make a fence");
  const VkCommandBufferAllocateInfo allocate{
      .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
      .commandPool = *pool,
      .commandBufferCount = 1};
  VkCommandBuffer commands = VK_NULL_HANDLE;
  check(api.AllocateCommandBuffers(handles.device, &allocate, &commands), "make a command buffer");
  const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  check(api.BeginCommandBuffer(commands, &begin), "record");
  const auto barrier = [&](VkPipelineStageFlags stage, VkAccessFlags access) {
    const VkMemoryBarrier memory{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr,
                                 VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT, access};
    api.CmdPipelineBarrier(commands,
                           VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT,
                           stage, 0, 1, &memory, 0, nullptr, 0, nullptr);
  };
  barrier(VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
          VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT);
  record(commands);
  barrier(VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
  check(api.EndCommandBuffer(commands), "record");
  const VkSubmitInfo submit{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                            .commandBufferCount = 1,
                            .pCommandBuffers = &commands};
  check(api.QueueSubmit(queue.queue, 1, &submit, *fence), "submit");
  check(api.WaitForFences(handles.device, 1, &*fence, VK_TRUE, UINT64_MAX), "wait");
  api.FreeCommandBuffers(handles.device, *pool, 1, &commands);
}

}  // namespace heddle::testing
