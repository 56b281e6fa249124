// The Vulkan functions that heddle calls, listed once and loaded at run time.
#pragma once

#ifndef VK_NO_PROTOTYPES
#define VK_NO_PROTOTYPES
#endif
#include <vulkan/vulkan_core.h>

#include <string_view>
#include <type_traits>
#include <vector>

// clang-format off
#define HEDDLE_VULKAN_GLOBAL_FUNCTIONS(X) \
  X(CreateInstance) X(EnumerateInstanceLayerProperties) X(EnumerateInstanceExtensionProperties)

#ifdef VK_KHR_cooperative_matrix
#define HEDDLE_VULKAN_MATRIX_FUNCTIONS(X) X(GetPhysicalDeviceCooperativeMatrixPropertiesKHR)
#else
#define HEDDLE_VULKAN_MATRIX_FUNCTIONS(X)
#endif

#define HEDDLE_VULKAN_INSTANCE_FUNCTIONS(X) \
  X(DestroyInstance) X(EnumeratePhysicalDevices) X(GetPhysicalDeviceProperties) \
  X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceFeatures2) \
  X(GetPhysicalDeviceMemoryProperties) X(GetPhysicalDeviceQueueFamilyProperties) \
  X(GetPhysicalDeviceMemoryProperties2) \
  X(EnumerateDeviceExtensionProperties) X(CreateDevice) X(GetDeviceProcAddr) \
  X(CreateDebugUtilsMessengerEXT) X(DestroyDebugUtilsMessengerEXT) \
  X(SetDebugUtilsObjectNameEXT) X(CmdBeginDebugUtilsLabelEXT) X(CmdEndDebugUtilsLabelEXT) \
  HEDDLE_VULKAN_MATRIX_FUNCTIONS(X)

#define HEDDLE_VULKAN_DEVICE_FUNCTIONS(X) \
  X(DestroyDevice) X(GetDeviceQueue) X(QueueSubmit) X(QueueWaitIdle) \
  X(CreateFence) X(DestroyFence) X(WaitForFences) X(GetFenceStatus) X(ResetFences) \
  X(AllocateMemory) X(FreeMemory) X(MapMemory) X(CreateBuffer) X(DestroyBuffer) \
  X(GetBufferMemoryRequirements) X(BindBufferMemory) \
  X(GetBufferDeviceAddress) X(GetBufferDeviceAddressKHR) \
  X(CreateShaderModule) X(DestroyShaderModule) X(CreateComputePipelines) X(DestroyPipeline) \
  X(CreatePipelineLayout) X(DestroyPipelineLayout) \
  X(CreateDescriptorSetLayout) X(DestroyDescriptorSetLayout) \
  X(CreateDescriptorPool) X(DestroyDescriptorPool) X(AllocateDescriptorSets) \
  X(UpdateDescriptorSets) X(CreateQueryPool) X(DestroyQueryPool) X(GetQueryPoolResults) \
  X(CreateCommandPool) X(DestroyCommandPool) X(AllocateCommandBuffers) X(FreeCommandBuffers) \
  X(BeginCommandBuffer) X(EndCommandBuffer) X(CmdBindPipeline) X(CmdBindDescriptorSets) \
  X(CmdPushConstants) X(CmdDispatch) X(CmdDispatchBase) X(CmdPipelineBarrier) X(CmdCopyBuffer) \
  X(CmdResetQueryPool) X(CmdWriteTimestamp) X(GetPipelineExecutablePropertiesKHR) \
  X(GetPipelineExecutableStatisticsKHR) X(GetPipelineExecutableInternalRepresentationsKHR)
// clang-format on

namespace heddle::detail::inline runtime {

/// A function of an extension that is not enabled is null.
struct VulkanApi {
#define HEDDLE_DECLARE(name) PFN_vk##name name = nullptr;
  HEDDLE_VULKAN_GLOBAL_FUNCTIONS(HEDDLE_DECLARE)
  HEDDLE_VULKAN_INSTANCE_FUNCTIONS(HEDDLE_DECLARE)
  HEDDLE_VULKAN_DEVICE_FUNCTIONS(HEDDLE_DECLARE)
#undef HEDDLE_DECLARE
};

/// Throws the `Error` that a failed result stands for. `doing` completes "could not …".
void check(VkResult result, std::string_view doing);

/// A handle as a number, whether this platform makes it a pointer or one already.
template <class Handle>
uint64_t number_of(Handle handle) {
  return reinterpret_cast<uint64_t>(handle);
}

/// Runs Vulkan's two-call idiom for lists, whose items start as `blank`.
template <class Item, class Function, class... Args>
std::vector<Item> enumerate_from(const Item& blank, Function function, Args... args) {
  uint32_t count = 0;
  const auto list_into = [&](Item* items) {
    if constexpr (std::is_void_v<decltype(function(args..., &count, items))>) {
      function(args..., &count, items);
    } else if (const VkResult result = function(args..., &count, items); result != VK_INCOMPLETE) {
      check(result, "ask Vulkan what it offers");
    }
  };
  list_into(nullptr);
  std::vector<Item> items(count, blank);
  list_into(items.data());
  items.resize(count);
  return items;
}

template <class Item, class Function, class... Args>
std::vector<Item> enumerate(Function function, Args... args) {
  return enumerate_from(Item{}, function, args...);
}

}  // namespace heddle::detail::inline runtime
