// Device ids, and the choice of a default.
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/strings.hpp"
#include "reference/reference.hpp"
#include "vulkan/vulkan.hpp"

namespace heddle {

using namespace detail;

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> devices = list_vulkan_devices();
  devices.push_back(reference_info({}));
  return devices;
}

Device Device::open(std::string_view id, const DeviceOptions& options) {
  if (id.empty()) {
    try {
      return open("vulkan", options);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::device) throw;
      return open("reference", options);
    }
  }
  std::vector<std::string_view> parts = split(id, ':');
  if (parts[0] == "reference" && parts.size() <= 2) {
    return Internals::device(
        open_reference(parts.size() == 2 ? &find_target(parts[1]) : nullptr, options), options);
  }
  if (parts[0] == "vulkan") {
    VulkanChoice choice{.portable = parts.back() == "portable"};
    if (choice.portable) parts.pop_back();
    if (parts.size() == 2) choice.index = parse_integer(parts[1]);
    if (parts.size() == (choice.index ? 2 : 1)) return open_vulkan(choice, options);
  }
  if (parts[0] == "cuda" || parts[0] == "cuda-sim") {
    fail(ErrorKind::device,
         "this version compiles for CUDA but has no {} device. reference:sm_80 runs the same "
         "schedules",
         parts[0]);
  }
  reject("there is no device '{}'. A device is vulkan[:N][:portable] or reference[:TARGET]", id);
}

}  // namespace heddle
