#include "vulkan/instance.hpp"

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/shared_library.hpp"
#include "heddle/support/strings.hpp"

namespace heddle::detail::inline runtime {
namespace {

constexpr const char* kValidationLayer = "VK_LAYER_KHRONOS_validation";

/// The extension, and the structure, that ask the layers for synchronisation validation.
std::pair<const char*, const void*> synchronisation_request([[maybe_unused]] const VulkanApi& api) {
#ifdef VK_EXT_layer_settings
  if (has_extension(enumerate<VkExtensionProperties>(api.EnumerateInstanceExtensionProperties,
                                                     kValidationLayer),
                    VK_EXT_LAYER_SETTINGS_EXTENSION_NAME)) {
    static constexpr VkBool32 kOn = VK_TRUE;
    // Without the second, newer layers watch only transfers, and miss every hazard of a kernel.
    static constexpr std::array<VkLayerSettingEXT, 2> kSettings = {
        {{kValidationLayer, "validate_sync", VK_LAYER_SETTING_TYPE_BOOL32_EXT, 1, &kOn},
         {kValidationLayer, "syncval_shader_accesses_heuristic", VK_LAYER_SETTING_TYPE_BOOL32_EXT,
          1, &kOn}}};
    static constexpr VkLayerSettingsCreateInfoEXT kInfo{
        VK_STRUCTURE_TYPE_LAYER_SETTINGS_CREATE_INFO_EXT, nullptr, kSettings.size(),
        kSettings.data()};
    return {VK_EXT_LAYER_SETTINGS_EXTENSION_NAME, &kInfo};
  }
#endif
  static constexpr auto kFeature = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
  static constexpr VkValidationFeaturesEXT kFeatures{VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT,
                                                     nullptr, 1, &kFeature};
  return {VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME, &kFeatures};
}

VkBool32 keep_loader_error(VkDebugUtilsMessageSeverityFlagBitsEXT, VkDebugUtilsMessageTypeFlagsEXT,
                           const VkDebugUtilsMessengerCallbackDataEXT* data, void* errors) {
  auto& kept = *static_cast<std::vector<std::string>*>(errors);
  if (std::ranges::count(kept, data->pMessage) == 0) kept.emplace_back(data->pMessage);
  return VK_FALSE;
}

}  // namespace

PFN_vkGetInstanceProcAddr system_loader() try {
  static const PFN_vkGetInstanceProcAddr loader = [] {
    PFN_vkGetInstanceProcAddr find = nullptr;
    SharedLibrary({"libvulkan.so.1", "libvulkan.so"}, true).bind(find, "vkGetInstanceProcAddr");
    return find;
  }();
  return loader;
} catch (const Error& error) {
  fail(ErrorKind::device, "the Vulkan loader is not installed ({})", error.what());
}

void check(VkResult result, std::string_view doing) {
  switch (result) {
    case VK_SUCCESS: return;
    case VK_ERROR_DEVICE_LOST:
      fail(ErrorKind::device_lost, "could not {}: the Vulkan device is lost. Open a new one",
           doing);
    case VK_ERROR_OUT_OF_HOST_MEMORY:
      fail(ErrorKind::out_of_memory, "could not {}: the host is out of memory", doing);
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      fail(ErrorKind::out_of_memory, "could not {}: the device is out of memory", doing);
    case VK_ERROR_MEMORY_MAP_FAILED:
      fail(ErrorKind::out_of_memory, "could not {}: the host has no room to map it", doing);
    case VK_ERROR_TOO_MANY_OBJECTS:
    case VK_ERROR_FRAGMENTED_POOL:
    case VK_ERROR_OUT_OF_POOL_MEMORY:
      fail(ErrorKind::out_of_memory, "could not {}: the driver has no room for more", doing);
    case VK_ERROR_INCOMPATIBLE_DRIVER:
      fail(ErrorKind::device, "could not {}: no Vulkan 1.1 driver is installed", doing);
    default: fail(ErrorKind::device, "could not {}: Vulkan error {}", doing, int(result));
  }
}

bool has_extension(const std::vector<VkExtensionProperties>& extensions, std::string_view name) {
  return std::ranges::any_of(extensions, [&](const VkExtensionProperties& extension) {
    return extension.extensionName == name;
  });
}

#define HEDDLE_LOAD(name) api_.name = reinterpret_cast<PFN_vk##name>(find(instance_, "vk" #name));

Instance::Instance(bool validate, PFN_vkGetInstanceProcAddr find) {
  HEDDLE_VULKAN_GLOBAL_FUNCTIONS(HEDDLE_LOAD)

  validate = validate && std::ranges::any_of(
                             enumerate<VkLayerProperties>(api_.EnumerateInstanceLayerProperties),
                             [](const VkLayerProperties& layer) {
                               return std::string_view(layer.layerName) == kValidationLayer;
                             });
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pEngineName = "heddle",
                                      .apiVersion = VK_API_VERSION_1_1};
  const auto offered =
      enumerate<VkExtensionProperties>(api_.EnumerateInstanceExtensionProperties, nullptr);
  VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                            .pApplicationInfo = &application};
  std::vector<const char*> extensions;
  // Without it the loader hides the drivers that are not fully conformant, such as MoltenVK.
  if (has_extension(offered, VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME)) {
    extensions.push_back(VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME);
    info.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
  }
  if (validate) {
    std::tie(extensions.emplace_back(), info.pNext) = synchronisation_request(api_);
    info.enabledLayerCount = 1;
    info.ppEnabledLayerNames = &kValidationLayer;
  }
  // The loader tells only a messenger why it has left a driver out.
  const VkDebugUtilsMessengerCreateInfoEXT listener{
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .pNext = info.pNext,
      .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_GENERAL_BIT_EXT,
      .pfnUserCallback = keep_loader_error,
      .pUserData = &loader_errors_};
  has_debug_utils_ = validate || has_extension(offered, VK_EXT_DEBUG_UTILS_EXTENSION_NAME);
  if (has_debug_utils_) {
    extensions.push_back(VK_EXT_DEBUG_UTILS_EXTENSION_NAME);
    info.pNext = &listener;
  }
  info.enabledExtensionCount = uint32_t(extensions.size());
  info.ppEnabledExtensionNames = extensions.data();
  try {
    check(api_.CreateInstance(&info, nullptr, &instance_), "start Vulkan");
  } catch (const Error& error) {
    throw Error(error.kind(), with_loader_errors(error.what()));
  }
  load_functions(find);
  if (validate) listen();
}

Instance::Instance(PFN_vkGetInstanceProcAddr find, VkInstance adopted, bool has_debug_utils)
    : instance_(adopted), is_adopted_(true), has_debug_utils_(has_debug_utils) {
  load_functions(find);
}

void Instance::load_functions(PFN_vkGetInstanceProcAddr find) {
  HEDDLE_VULKAN_INSTANCE_FUNCTIONS(HEDDLE_LOAD)
  has_debug_utils_ = has_debug_utils_ && api_.SetDebugUtilsObjectNameEXT != nullptr;
}

#undef HEDDLE_LOAD

Instance::~Instance() {
  if (is_validated()) api_.DestroyDebugUtilsMessengerEXT(instance_, messenger_, nullptr);
  if (!is_adopted_) api_.DestroyInstance(instance_, nullptr);
}

void Instance::listen() {
  const VkDebugUtilsMessengerCreateInfoEXT info{
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                         VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
      .pfnUserCallback = [](VkDebugUtilsMessageSeverityFlagBitsEXT, VkDebugUtilsMessageTypeFlagsEXT,
                            const VkDebugUtilsMessengerCallbackDataEXT* data,
                            void* self) -> VkBool32 {
        auto& instance = *static_cast<Instance*>(self);
        const std::scoped_lock lock(instance.mutex_);
        instance.messages_.append("\n").append(data->pMessage);
        return VK_FALSE;
      },
      .pUserData = this};
  // If this fails, `is_validated` says so.
  if (api_.CreateDebugUtilsMessengerEXT(instance_, &info, nullptr, &messenger_) != VK_SUCCESS)
    messenger_ = VK_NULL_HANDLE;
}

void Instance::check_messages() {
  const std::scoped_lock lock(mutex_);
  if (!messages_.empty())
    fail(ErrorKind::check, "Vulkan's validation layers report:{}", std::exchange(messages_, {}));
}

std::string Instance::with_loader_errors(std::string text) const {
  if (!loader_errors_.empty()) text += ". Its loader says: " + join(loader_errors_, "; ");
  return text;
}

std::vector<VkPhysicalDevice> Instance::devices() const {
  std::vector<VkPhysicalDevice> all =
      enumerate<VkPhysicalDevice>(api_.EnumeratePhysicalDevices, instance_);
  std::ranges::stable_sort(all, std::greater(), [this](VkPhysicalDevice device) {
    VkPhysicalDeviceProperties properties;
    api_.GetPhysicalDeviceProperties(device, &properties);
    const VkPhysicalDeviceType type = properties.deviceType;
    return std::pair(type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 2
                     : type == VK_PHYSICAL_DEVICE_TYPE_CPU        ? 0
                                                                  : 1,
                     properties.apiVersion);
  });
  return all;
}

}  // namespace heddle::detail::inline runtime
