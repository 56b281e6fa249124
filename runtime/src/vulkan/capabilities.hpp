#pragma once

#include <string>

#include "heddle/ir/target.hpp"
#include "heddle/runtime/device.hpp"
#include "vulkan/features.hpp"

namespace heddle::detail::inline runtime {

inline constexpr const char* kEndsLoops =
    "it silently ends a shader's loops after 65535 iterations. A newer Mesa does not";

/// What one physical device offers, asked of it and never assumed from a version.
struct Capabilities {
  /// With `portable`, no optional feature is used.
  Capabilities(const VulkanApi& api, VkPhysicalDevice physical, bool portable);
  /// Of a device that someone else made, or will, with `enabled`. It is not probed.
  Capabilities(const VulkanApi& api, VkPhysicalDevice physical, FeatureSet enabled);

  /// Makes a logical device with what `target` relies on turned on.
  VkDevice create_device(const VulkanApi& api) const;
  DeviceInfo info_with(std::string id) const;
  /// Of its largest local heap. Empty if the driver does not tell.
  std::optional<uint64_t> free_bytes(const VulkanApi& api) const;

  VkPhysicalDevice physical;
  Target target;
  std::string description;
  std::string problem;  ///< Why it cannot be used, if it cannot.
  uint32_t queue_family = 0;
  uint32_t timestamp_bits = 0;
  double timestamp_ms = 0;
  uint64_t max_allocation = 0;  ///< The bytes of one buffer and its memory.
  uint32_t max_memory_objects = 0;
  uint32_t heap = 0;  ///< The largest that is local.
  uint64_t heap_bytes = 0;
  bool has_budget = false;
  std::string pci_address;
  bool is_discrete = false;
  bool is_software = false;
  bool has_float16 = false;
  bool can_print = false;
  bool pins_subgroups = false;  ///< A pipeline may ask for a size of subgroup.
  FeatureSet used;  ///< The features that `target` relies on, and all of the extensions.

 private:
  /// False if there is a `problem`.
  bool identify(const VulkanApi& api);
  void take(const VulkanApi& api, const FeatureSet& available, bool portable);
};

}  // namespace heddle::detail::inline runtime
