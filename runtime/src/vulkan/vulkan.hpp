#pragma once

#include <optional>
#include <vector>

#include "backend.hpp"
#include "heddle/runtime/detail/listing.hpp"

namespace heddle::detail::inline runtime {

class Instance;
struct VulkanApi;

struct VulkanChoice {
  std::optional<int64_t> index;  ///< None: the first that works.
  bool portable = false;
};

/// It fails if there is no loader or no driver.
Listing list_vulkan_devices();
Device open_vulkan(const VulkanChoice& choice, const DeviceOptions& options);
Device open_vulkan(const std::shared_ptr<Instance>& instance, const VulkanChoice& choice,
                   const DeviceOptions& options);

/// A Vulkan device's table of driver functions, where tests inject faults.
VulkanApi& driver_table(const Device& device);

/// What only running a kernel can tell about a software driver.
struct ProbeResult {
  bool finishes_long_loops = false;
  bool exact_f16 = false;
};
ProbeResult probe(const Device& device);

}  // namespace heddle::detail::inline runtime
