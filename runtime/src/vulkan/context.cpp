#include "vulkan/context.hpp"

namespace heddle::detail {

Context::Context(std::shared_ptr<Instance> owner, Capabilities offered, const VulkanApi& functions)
    : instance(std::move(owner)),
      capabilities(std::move(offered)),
      api(functions),
      device(capabilities.create_device(api)) {
#define HEDDLE_LOAD(name) \
  api.name = reinterpret_cast<PFN_vk##name>(api.GetDeviceProcAddr(device, "vk" #name));
  HEDDLE_VULKAN_DEVICE_FUNCTIONS(HEDDLE_LOAD)
#undef HEDDLE_LOAD
}

void Context::check(VkResult result, std::string_view doing) {
  if (result == VK_ERROR_DEVICE_LOST) lost = true;
  detail::check(result, doing);
}

void Context::check_alive(std::string_view doing) const {
  if (lost) detail::check(VK_ERROR_DEVICE_LOST, doing);
}

}  // namespace heddle::detail
