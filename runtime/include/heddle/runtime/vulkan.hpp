// heddle on the caller's Vulkan device, buffers and command buffers. It destroys none of them.
// docs/embedding.md has the rules. No other header of heddle's includes Vulkan's.
#pragma once

#include <vulkan/vulkan_core.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "heddle/runtime/device.hpp"

namespace heddle {

namespace detail::inline runtime {
class Dispatches;
class FeatureRequest;
}  // namespace detail::inline runtime

/// What to enable on a physical device for heddle's fastest kernels. All of it is optional.
class VulkanFeatures {
 public:
  /// The instance must be for Vulkan 1.1 or later.
  VulkanFeatures(PFN_vkGetInstanceProcAddr get_instance_proc_addr, VkInstance instance,
                 VkPhysicalDevice physical_device);

  std::vector<std::string> extension_names() const;
  /// As Vulkan's structures name them, such as `shaderFloat16`.
  std::vector<std::string> feature_names() const;

  /// Adds them to what `info` enables. A feature is set in the structure that `info` chains for it,
  /// which must be writable, and otherwise in one that this object holds. So the object, or a copy,
  /// must live for as long as `info` is used.
  void add_to(VkDeviceCreateInfo& info);

 private:
  std::shared_ptr<detail::FeatureRequest> request_;
};

/// A queue of a family that can compute.
struct VulkanQueue {
  VkQueue queue = VK_NULL_HANDLE;
  uint32_t family = 0;
  /// Called round each `vkQueueSubmit`, for a queue that other threads use. Give both or neither.
  std::function<void()> lock = {};
  std::function<void()> unlock = {};
};

struct VulkanHandles {
  /// Every Vulkan function that heddle calls comes from this.
  PFN_vkGetInstanceProcAddr get_instance_proc_addr = nullptr;
  VkInstance instance = VK_NULL_HANDLE;
  /// What the instance was made with. Its API version and extensions are read, and not kept.
  const VkInstanceCreateInfo* instance_info = nullptr;
  VkPhysicalDevice physical_device = VK_NULL_HANDLE;
  VkDevice device = VK_NULL_HANDLE;
  /// Likewise. heddle uses no feature or extension that this does not enable.
  const VkDeviceCreateInfo* device_info = nullptr;
  /// Without one, whatever would submit fails: `upload`, `write`, `read`, `record` and `submit`.
  std::optional<VulkanQueue> queue = {};
  /// Binds buffers by descriptor even where device addresses are enabled, so that buffers without
  /// `VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT` can be adopted.
  bool descriptors_only = false;
};

/// Submits nothing and makes no Vulkan object, but for a command pool if it is given a queue. The
/// `Device`, and every handle that came from it, must be gone before the `VkDevice` is destroyed.
Device adopt_vulkan_device(const VulkanHandles& handles, const DeviceOptions& options = {});

/// Bytes of a `VkBuffer` that is bound to memory.
struct VulkanBuffer {
  VkBuffer buffer = VK_NULL_HANDLE;
  VkDeviceSize offset = 0;
  VkDeviceSize size = 0;
  /// What the buffer was made with.
  VkBufferUsageFlags usage = 0;
};

/// Kernels work in whole words, so the offset and the size are multiples of 4. The usage must have
/// `SHADER_DEVICE_ADDRESS` if the target has `device_addresses`, and otherwise `STORAGE_BUFFER`.
/// The `VkBuffer` must live until the work that uses it has run.
Buffer adopt_vulkan_buffer(const Device& device, const VulkanBuffer& buffer);
/// Where any buffer of a Vulkan device lies. One that heddle allocated shares its `VkBuffer`.
VulkanBuffer vulkan_buffer_of(const Buffer& buffer);

/// Commands that are ready to be recorded any number of times, from any thread. It is a shared
/// handle to their kernels, buffers and descriptors: keep it until its last recording has run.
class VulkanCommands {
 public:
  /// `device` must be an adopted one. Makes a descriptor pool, unless buffers go by address.
  VulkanCommands(const Device& device, const Commands& commands);

 private:
  friend void record_vulkan(const VulkanCommands& commands, VkCommandBuffer command_buffer);
  std::shared_ptr<const detail::Dispatches> dispatches_;
};

/// Records the dispatches, and the barriers between them, with `vkCmd` calls alone. The barriers
/// before the first and after the last are the caller's. It changes the compute pipeline, its
/// descriptor sets and the push constants.
void record_vulkan(const VulkanCommands& commands, VkCommandBuffer command_buffer);
/// A temporary would be gone before the command buffer ran.
void record_vulkan(const VulkanCommands&& commands, VkCommandBuffer command_buffer) = delete;

}  // namespace heddle
