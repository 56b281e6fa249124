// A Vulkan card made of the real driver and a table in front of it. It reports what a discrete card
// would, holds heddle to that, finishes work only when it is waited for, and fails on request.
#pragma once

#include <algorithm>

#include "fault_sweep.hpp"
#include "vulkan/instance.hpp"

namespace heddle::testing {

struct StrictCard {
  /// Only one may be open at a time. What it is asked wrongly goes to `faults().misuses`.
  Device open(bool portable = false) const;
  /// The way in for a test that makes its own instance, in place of `open`.
  PFN_vkGetInstanceProcAddr loader() const;
  /// How often each function has been called since the last time that this was asked.
  static std::map<std::string, int> take_calls();
  /// Throws what the layers have said of the last one, its closing included.
  static void check_layers();

  bool validate = false;
  /// The instance is made for this, whatever is asked.
  uint32_t api_version = VK_API_VERSION_1_1;
  VkPhysicalDeviceType type = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  uint64_t local_bytes = 1 << 30;
  uint64_t host_bytes = 1 << 30;
  uint32_t timestamp_bits = 64;
  std::vector<std::string> hidden_extensions;
  /// Offered, though the real driver need not know it.
  std::string added_extension;
  std::function<void(VkPhysicalDeviceLimits&)> edit_limits;
  /// Gets each structure of extended features and properties.
  std::function<void(VkBaseOutStructure&)> edit_report;
  /// What `faults()` makes a call give.
  VkResult failure = VK_ERROR_OUT_OF_DEVICE_MEMORY;
};

/// False, after a `skip`, unless the first Vulkan device is a software one, of one kind of memory.
bool has_strict_card();

}  // namespace heddle::testing
