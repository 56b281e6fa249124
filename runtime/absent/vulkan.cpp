// What a build with HEDDLE_VULKAN=OFF has in place of Vulkan devices.
#include "vulkan/vulkan.hpp"

#include "heddle/ir/detail/fail.hpp"
#include "heddle/runtime/detail/driver_compiler.hpp"

namespace heddle::detail {
namespace {

[[noreturn]] void refuse() {
  fail(ErrorKind::device, "there are no Vulkan devices: heddle was built with HEDDLE_VULKAN=OFF");
}

}  // namespace

Listing list_vulkan_devices() { refuse(); }
Device open_vulkan(const VulkanChoice&, const DeviceOptions&) { refuse(); }
std::vector<DriverCompiler> driver_compilers() { refuse(); }

}  // namespace heddle::detail
