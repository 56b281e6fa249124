// What a build with HEDDLE_VULKAN=OFF has in place of Vulkan devices.
#include "vulkan/vulkan.hpp"

#include "heddle/ir/detail/fail.hpp"
#include "heddle/runtime/detail/driver_compiler.hpp"

namespace heddle::detail::inline runtime {
namespace {

[[noreturn]] void refuse_vulkan() {
  fail(ErrorKind::device, "there are no Vulkan devices: heddle was built with HEDDLE_VULKAN=OFF");
}

}  // namespace

Listing list_vulkan_devices() { refuse_vulkan(); }
Device open_vulkan(const VulkanChoice&, const DeviceOptions&) { refuse_vulkan(); }
std::vector<DriverCompiler> driver_compilers() { refuse_vulkan(); }

}  // namespace heddle::detail::inline runtime
