#include "vulkan/context.hpp"

namespace heddle::detail::inline runtime {

Context::Context(std::shared_ptr<Instance> owner, Capabilities offered, const VulkanApi& functions,
                 VkDevice adopted)
    : instance(std::move(owner)),
      capabilities(std::move(offered)),
      api(functions),
      is_adopted(adopted != VK_NULL_HANDLE),
      device(is_adopted ? adopted : capabilities.create_device(api)) {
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

PFN_vkGetBufferDeviceAddress Context::address_function() const {
  const bool is_core = capabilities.used.api_version >= VK_API_VERSION_1_2;
  return is_core ? api.GetBufferDeviceAddress : api.GetBufferDeviceAddressKHR;
}

VkDeviceAddress Context::address_of(VkBuffer buffer) const {
  const VkBufferDeviceAddressInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                       .buffer = buffer};
  return address_function()(device, &info);
}

void Context::set_name(VkObjectType type, uint64_t object, const char* name) const {
  if (!instance->has_debug_utils()) return;
  const VkDebugUtilsObjectNameInfoEXT info{VK_STRUCTURE_TYPE_DEBUG_UTILS_OBJECT_NAME_INFO_EXT,
                                           nullptr, type, object, name};
  // An object works as well without its name.
  static_cast<void>(api.SetDebugUtilsObjectNameEXT(device, &info));
}

}  // namespace heddle::detail::inline runtime
