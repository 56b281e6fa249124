// A plain Vulkan program, which knows nothing of heddle: it stands for your engine.
#pragma once

#include <vulkan/vulkan.h>

#include <cstddef>
#include <functional>
#include <span>
#include <stdexcept>
#include <vector>

/// This machine lacks something that the example needs.
struct Unavailable : std::runtime_error {
  using runtime_error::runtime_error;
};

/// Vulkan 1.1 under the validation layers, which also watch synchronisation.
class Instance {
 public:
  /// Prints what the layers say, and counts it in `complaints`.
  explicit Instance(int& complaints);
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance();

  VkInstanceCreateInfo info = {};
  VkInstance handle = VK_NULL_HANDLE;
  VkPhysicalDevice physical = VK_NULL_HANDLE;
  VkDeviceQueueCreateInfo compute_queue = {};

 private:
  VkValidationFeaturesEXT validation_ = {};
  VkDebugUtilsMessengerEXT messenger_ = VK_NULL_HANDLE;
};

/// A buffer that the host has mapped.
struct Storage {
  VkBuffer handle;
  VkBufferUsageFlags usage;
  std::span<std::byte> bytes;
  VkDescriptorSet descriptors;
};

/// A device with one kernel of its own and one command buffer.
class Engine {
 public:
  Engine(const Instance& instance, const VkDeviceCreateInfo& info);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  Storage make_storage(std::span<const std::byte> contents, bool has_address);
  /// Dispatches `value = value * scale + shift`, over floats.
  void affine(const Storage& values, float scale, float shift) const;
  /// Makes later dispatches wait for earlier ones.
  void barrier() const;
  /// Submits the command buffer, and waits until the host can read the results.
  void finish() const;

  VkDevice device = VK_NULL_HANDLE;
  VkCommandBuffer command_buffer = VK_NULL_HANDLE;  ///< It is recording from the start.

 private:
  template <class Info, class Handle>
  Handle make(VkResult (*create)(VkDevice, const Info*, const VkAllocationCallbacks*, Handle*),
              void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*), const Info& info);
  void make_pipeline();
  void barrier(VkPipelineStageFlags stage, VkAccessFlags access) const;

  VkPhysicalDevice physical_;
  VkQueue queue_ = VK_NULL_HANDLE;
  VkDescriptorSetLayout set_layout_ = VK_NULL_HANDLE;
  VkPipelineLayout layout_ = VK_NULL_HANDLE;
  VkPipeline pipeline_ = VK_NULL_HANDLE;
  std::vector<std::function<void()>> destroyers_;
};
