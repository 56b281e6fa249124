#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "vulkan/api.hpp"

namespace heddle::detail::inline runtime {

/// The way into the system's Vulkan loader. It fails as `device` if there is none.
PFN_vkGetInstanceProcAddr system_loader();

class Instance {
 public:
  /// With `validate`, the validation layers run if they are installed. Every function of the
  /// instance and of its devices comes from `find`.
  explicit Instance(bool validate, PFN_vkGetInstanceProcAddr find = system_loader());
  /// The caller's own, which is left as it is.
  Instance(PFN_vkGetInstanceProcAddr find, VkInstance adopted, bool has_debug_utils);
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance();

  const VulkanApi& api() const { return api_; }
  VkInstance handle() const { return instance_; }
  bool has_debug_utils() const { return has_debug_utils_; }
  bool is_validated() const { return messenger_ != VK_NULL_HANDLE; }
  /// Cards first, then integrated GPUs, then software.
  std::vector<VkPhysicalDevice> devices() const;
  /// Throws what the validation layers have said since the last call, if anything.
  void check_messages();
  /// Adds why the loader could not use some of the drivers, if it said.
  std::string with_loader_errors(std::string text) const;

 private:
  void load_functions(PFN_vkGetInstanceProcAddr find);
  void listen();

  VulkanApi api_;
  VkInstance instance_ = VK_NULL_HANDLE;
  bool is_adopted_ = false;
  bool has_debug_utils_ = true;
  VkDebugUtilsMessengerEXT messenger_ = VK_NULL_HANDLE;
  std::mutex mutex_;
  std::string messages_;
  std::vector<std::string> loader_errors_;
};

bool has_extension(const std::vector<VkExtensionProperties>& extensions, std::string_view name);

}  // namespace heddle::detail::inline runtime
