// Someone else's Vulkan program, on a strict card, for heddle to be embedded in.
#pragma once

#include <span>

#include "heddle/runtime/vulkan.hpp"
#include "strict_card.hpp"
#include "vulkan/context.hpp"

namespace heddle::testing {

class VulkanEngine {
 public:
  /// Says what the device is made with. `wanted` lives as long as the engine.
  using Enable = std::function<void(VkDeviceCreateInfo& info, VulkanFeatures& wanted)>;
  static void enable_nothing(VkDeviceCreateInfo&, VulkanFeatures&) {}
  static void enable_wanted(VkDeviceCreateInfo& info, VulkanFeatures& wanted) {
    wanted.add_to(info);
  }

  /// Runs `test` unless there is no strict card. Then checks that the layers were silent, and that
  /// the engine, which destroys its own objects, left none and destroyed none twice.
  static void with(const StrictCard& card, const Enable& enable,
                   const std::function<void(VulkanEngine&)>& test);

  /// A whole `VkBuffer` that the host has mapped.
  struct Storage {
    VulkanBuffer whole;
    std::span<uint32_t> words;

    VulkanBuffer part(uint64_t offset, uint64_t size) const {
      return {whole.buffer, offset, size, whole.usage};
    }
  };
  /// It lies one alignment into its memory, so its address is no rounder than Vulkan promises.
  Storage make_storage(size_t words);
  /// Submits what `record` adds to a command buffer, and waits until the host can see the results.
  void run(const std::function<void(VkCommandBuffer)>& record);

  VulkanHandles handles;  ///< With no queue.
  VulkanQueue queue;

 private:
  VulkanEngine(PFN_vkGetInstanceProcAddr loader, std::shared_ptr<detail::Instance> instance,
               uint32_t api_version, const Enable& enable);

  VkApplicationInfo application_;
  VkInstanceCreateInfo instance_info_;
  VkDeviceCreateInfo device_info_;
  VulkanFeatures wanted_;
  bool has_addresses_ = false;
  std::shared_ptr<detail::Context> context_;
  std::vector<detail::Unique<VkDeviceMemory>> memories_;
  std::vector<detail::Unique<VkBuffer>> buffers_;
};

}  // namespace heddle::testing
