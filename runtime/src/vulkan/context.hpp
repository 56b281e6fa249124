#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include "vulkan/capabilities.hpp"
#include "vulkan/instance.hpp"

namespace heddle::detail::inline runtime {

/// A logical device. Every object made on it holds it, so it is the last to go.
struct Context {
  /// `functions` is the instance's table, or one that wraps it. It makes a device, and later
  /// destroys it, unless it is given the caller's.
  Context(std::shared_ptr<Instance> instance, Capabilities capabilities, const VulkanApi& functions,
          VkDevice adopted = VK_NULL_HANDLE);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() {
    if (!is_adopted) api.DestroyDevice(device, nullptr);
  }

  /// Also remembers a lost device, so that all later calls fail the same way.
  void check(VkResult result, std::string_view doing);
  /// A driver may report a loss once, and then succeed with undefined results.
  void check_alive(std::string_view doing) const;

  /// Vulkan 1.2's, or the extension's. Null if the device has neither.
  PFN_vkGetBufferDeviceAddress address_function() const;
  VkDeviceAddress address_of(VkBuffer buffer) const;
  /// For debuggers and profilers, if the instance has the extension. `name` must be UTF-8.
  void set_name(VkObjectType type, uint64_t object, const char* name) const;

  std::shared_ptr<Instance> instance;
  Capabilities capabilities;
  VulkanApi api;
  bool is_adopted;
  VkDevice device;
  std::atomic<bool> lost = false;
  std::atomic<uint32_t> memory_objects = 0;
};

/// Owns one Vulkan object.
template <class Handle>
class Unique {
 public:
  using Destroy = void (*)(VkDevice, Handle, const VkAllocationCallbacks*);

  Unique() = default;
  Unique(std::shared_ptr<Context> context, Handle handle, Destroy destroy)
      : context_(std::move(context)), handle_(handle), destroy_(destroy) {}
  /// For the `vkCreate…` functions that share one signature.
  template <class Info>
  Unique(const std::shared_ptr<Context>& context,
         VkResult (*create)(VkDevice, const Info*, const VkAllocationCallbacks*, Handle*),
         Destroy destroy, const Info& info, std::string_view doing)
      : context_(context), destroy_(destroy) {
    context->check(create(context->device, &info, nullptr, &handle_), doing);
  }
  Unique(Unique&& other) noexcept { *this = std::move(other); }
  Unique& operator=(Unique&& other) noexcept {
    std::swap(context_, other.context_);
    std::swap(handle_, other.handle_);
    std::swap(destroy_, other.destroy_);
    return *this;
  }
  ~Unique() {
    if (handle_ != VK_NULL_HANDLE) destroy_(context_->device, handle_, nullptr);
  }

  const Handle& operator*() const { return handle_; }

 private:
  std::shared_ptr<Context> context_;
  Handle handle_ = VK_NULL_HANDLE;
  Destroy destroy_ = nullptr;
};

}  // namespace heddle::detail::inline runtime
