#include "vulkan/capabilities.hpp"

#include <algorithm>
#include <thread>

#include "heddle/ir/detail/fail.hpp"
#include "vulkan/instance.hpp"
#include "vulkan/matrices.hpp"

namespace heddle::detail {
namespace {

constexpr const char* kPortabilitySubset = "VK_KHR_portability_subset";

template <class Head, class Link>
void chain(Head& head, Link& link, bool wanted = true) {
  if (!wanted) return;
  link.pNext = const_cast<void*>(head.pNext);
  head.pNext = &link;
}

/// The structures that are both queried and passed back to enable what they name.
struct Features {
  VkPhysicalDeviceFeatures2 core{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDevice16BitStorageFeatures storage16{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES};
  VkPhysicalDevice8BitStorageFeatures storage8{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_8BIT_STORAGE_FEATURES};
  VkPhysicalDeviceShaderFloat16Int8Features float16{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES};
  VkPhysicalDeviceBufferDeviceAddressFeatures addresses{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES};
  VkPhysicalDeviceSubgroupSizeControlFeaturesEXT size_control{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT};
  VkPhysicalDeviceShaderIntegerDotProductFeatures dot{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES};
  VkPhysicalDeviceVulkanMemoryModelFeatures memory_model{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES};
  MatrixFeatures matrices{kMatrixFeaturesType};

  void link(const Capabilities& capabilities) {
    chain(core, storage16);
    chain(core, storage8, enabled(capabilities, VK_KHR_8BIT_STORAGE_EXTENSION_NAME));
    chain(core, float16, enabled(capabilities, VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME));
    chain(core, addresses, enabled(capabilities, VK_KHR_BUFFER_DEVICE_ADDRESS_EXTENSION_NAME));
    chain(core, size_control, enabled(capabilities, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME));
    chain(core, dot, enabled(capabilities, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME));
    chain(core, memory_model, enabled(capabilities, VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME));
    chain(core, matrices, enabled(capabilities, kMatrixExtension));
  }
  static bool enabled(const Capabilities& capabilities, std::string_view extension) {
    return std::ranges::count(capabilities.extensions, extension) != 0;
  }
};

struct Properties {
  VkPhysicalDeviceProperties2 core{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceMaintenance3Properties maintenance{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES};
  VkPhysicalDeviceMaintenance4Properties buffers{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES,
      .maxBufferSize = UINT64_MAX};
  VkPhysicalDeviceSubgroupProperties subgroups{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES};
  VkPhysicalDeviceSubgroupSizeControlPropertiesEXT size_control{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES_EXT};
  VkPhysicalDeviceFloatControlsProperties floats{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES};
  VkPhysicalDeviceShaderIntegerDotProductProperties dot{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES};
  VkPhysicalDeviceDriverProperties driver{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES};
};

uint32_t max_descriptors(const VkPhysicalDeviceLimits& limits) {
  return std::min({limits.maxPerStageDescriptorStorageBuffers, limits.maxPerStageResources,
                   limits.maxDescriptorSetStorageBuffers});
}

void take_limits(Target& target, const VkPhysicalDeviceProperties& properties) {
  const VkPhysicalDeviceLimits& limits = properties.limits;
  target.cpu_class = properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  // Vulkan does not tell, so a GPU gets a figure that is typical of its kind.
  target.compute_units = target.cpu_class ? std::max(1U, std::thread::hardware_concurrency())
                         : properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 64
                                                                                         : 16;
  target.max_invocations =
      std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]);
  target.max_workgroup_bytes = limits.maxComputeSharedMemorySize;
  std::ranges::copy(limits.maxComputeWorkGroupCount, target.max_grid.begin());
  target.max_parameter_bytes = limits.maxPushConstantsSize;
  target.max_buffers =
      target.device_addresses ? limits.maxPushConstantsSize / 8 : max_descriptors(limits);
  target.max_buffer_bytes = target.device_addresses ? UINT32_MAX : limits.maxStorageBufferRange;
  // A vector of four words is indexed from the start of its binding.
  target.binding_alignment =
      target.device_addresses ? 4 : std::max(16U, uint32_t(limits.minStorageBufferOffsetAlignment));
}

/// A driver may run any size in its range unless one is pinned, so without that none is used.
void take_subgroups(Target& target, const Features& features, const Properties& properties) {
  const auto& control = properties.size_control;
  if (features.size_control.subgroupSizeControl && features.size_control.computeFullSubgroups &&
      (control.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0 &&
      (properties.subgroups.supportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) != 0) {
    target.subgroup_size = std::clamp(32U, control.minSubgroupSize, control.maxSubgroupSize);
    target.max_subgroups = control.maxComputeWorkgroupSubgroups;
  }
}

/// Some drivers list cooperative matrices where they should not be used.
bool has_real_matrix_units(const Properties& properties, uint32_t subgroup_size) {
  switch (properties.driver.driverID) {
    // With subgroups of 16 it crashes compiling one.
    case VK_DRIVER_ID_MESA_LLVMPIPE: return subgroup_size == 8;
    // These emulate them before RDNA 3, which is also the first to have this dot product.
    case VK_DRIVER_ID_AMD_PROPRIETARY:
    case VK_DRIVER_ID_AMD_OPEN_SOURCE:
      return properties.dot.integerDotProduct4x8BitPackedMixedSignednessAccelerated;
    // Users report them slow, or wrong, before Xe2, which is the first with no subgroups of 8.
    case VK_DRIVER_ID_INTEL_PROPRIETARY_WINDOWS:
    case VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA: return properties.size_control.minSubgroupSize > 8;
    default: return true;
  }
}

void take_float_controls(Target& target, const VkPhysicalDeviceFloatControlsProperties& floats,
                         bool has_float16) {
  // Kernels set a mode for f16 and f32 separately, so the device must allow that. It may tie f16 to
  // f64, as AMD's do, because no kernel has an f64.
  const bool own_rounding =
      floats.roundingModeIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE;
  target.f32_round_to_even = own_rounding && floats.shaderRoundingModeRTEFloat32;
  target.f32_keeps_specials = floats.shaderSignedZeroInfNanPreserveFloat32;
  target.f16_round_to_even = own_rounding && floats.shaderRoundingModeRTEFloat16;
  target.f16_keeps_subnormals =
      floats.denormBehaviorIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE &&
      floats.shaderDenormPreserveFloat16;
  target.exact_f16 = has_float16 && target.f16_round_to_even && target.f16_keeps_subnormals;
}

}  // namespace

Capabilities::Capabilities(const VulkanApi& api, VkPhysicalDevice device, bool portable)
    : physical(device) {
  Properties properties;
  VkPhysicalDeviceProperties& core = properties.core.properties;
  api.GetPhysicalDeviceProperties(physical, &core);
  description = core.deviceName;
  is_software = core.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  is_discrete = core.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  const auto families =
      enumerate<VkQueueFamilyProperties>(api.GetPhysicalDeviceQueueFamilyProperties, physical);
  const auto family = std::ranges::find_if(families, [](const VkQueueFamilyProperties& queues) {
    return (queues.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0;
  });
  if (family == families.end() || core.apiVersion < VK_API_VERSION_1_1) {
    problem = "it does not offer Vulkan 1.1 with a compute queue";
    return;
  }
  queue_family = uint32_t(family - families.begin());
  timestamp_bits = family->timestampValidBits;
  timestamp_ms = core.limits.timestampPeriod * 1e-6;

  const auto offered =
      enumerate<VkExtensionProperties>(api.EnumerateDeviceExtensionProperties, physical, nullptr);
  for (const char* name :
       {VK_KHR_8BIT_STORAGE_EXTENSION_NAME, VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME,
        VK_KHR_BUFFER_DEVICE_ADDRESS_EXTENSION_NAME, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME,
        VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME, VK_KHR_SHADER_NON_SEMANTIC_INFO_EXTENSION_NAME,
        VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME,
        VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME}) {
    if (!portable && has_extension(offered, name)) extensions.push_back(name);
  }
  if (!portable && can_use_matrices() && has_extension(offered, kMatrixExtension))
    extensions.push_back(kMatrixExtension);
  // A device that offers this one may not be opened without it.
  if (has_extension(offered, kPortabilitySubset)) extensions.push_back(kPortabilitySubset);
  Features features;
  features.link(*this);
  api.GetPhysicalDeviceFeatures2(physical, &features.core);
  chain(properties.core, properties.maintenance);
  chain(properties.core, properties.buffers,
        has_extension(offered, VK_KHR_MAINTENANCE_4_EXTENSION_NAME));
  chain(properties.core, properties.subgroups);
  chain(properties.core, properties.size_control,
        Features::enabled(*this, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME));
  chain(properties.core, properties.floats,
        Features::enabled(*this, VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME));
  chain(properties.core, properties.dot,
        Features::enabled(*this, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME));
  chain(properties.core, properties.driver,
        has_extension(offered, VK_KHR_DRIVER_PROPERTIES_EXTENSION_NAME));
  api.GetPhysicalDeviceProperties2(physical, &properties.core);
  if (properties.driver.driverInfo[0] != '\0')
    description += fmt::format(", {}", static_cast<const char*>(properties.driver.driverInfo));
  max_allocation =
      std::min(properties.maintenance.maxMemoryAllocationSize, properties.buffers.maxBufferSize);
  max_memory_objects = core.limits.maxMemoryAllocationCount;

  if (portable) {
    target.max_buffers = std::min(target.max_buffers, max_descriptors(core.limits));
    return;
  }
  has_float16 =
      features.float16.shaderFloat16 && properties.floats.shaderSignedZeroInfNanPreserveFloat16;
  can_print = Features::enabled(*this, VK_KHR_SHADER_NON_SEMANTIC_INFO_EXTENSION_NAME);
  target.name = core.deviceName;
  target.device_addresses =
      features.addresses.bufferDeviceAddress && features.core.features.shaderInt64;
  target.storage_8bit = features.storage8.storageBuffer8BitAccess;
  target.storage_16bit = features.storage16.storageBuffer16BitAccess;
  take_limits(target, core);
  take_subgroups(target, features, properties);
  take_float_controls(target, properties.floats, has_float16);
  target.int8_dot = features.dot.shaderIntegerDotProduct;
  if (features.matrices.cooperativeMatrix &&
      has_real_matrix_units(properties, target.subgroup_size) &&
      features.memory_model.vulkanMemoryModel &&
      features.memory_model.vulkanMemoryModelDeviceScope && features.float16.shaderInt8 &&
      has_float16 && target.subgroup_size != 0)
    target.matrix_shapes = matrix_shapes_of(api, physical);
}

VkDevice Capabilities::create_device(const VulkanApi& api) const {
  Features features;
  features.link(*this);
  features.core.features.shaderInt64 = features.addresses.bufferDeviceAddress =
      target.device_addresses;
  features.storage8.storageBuffer8BitAccess = target.storage_8bit;
  features.storage16.storageBuffer16BitAccess = target.storage_16bit;
  features.float16.shaderFloat16 = has_float16;
  features.dot.shaderIntegerDotProduct = target.int8_dot;
  features.matrices.cooperativeMatrix = features.memory_model.vulkanMemoryModel =
      features.memory_model.vulkanMemoryModelDeviceScope = features.float16.shaderInt8 =
          !target.matrix_shapes.empty();
  features.size_control.subgroupSizeControl = features.size_control.computeFullSubgroups =
      target.subgroup_size != 0;

  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = &features.core,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue,
                                .enabledExtensionCount = uint32_t(extensions.size()),
                                .ppEnabledExtensionNames = extensions.data()};
  VkDevice device = VK_NULL_HANDLE;
  check(api.CreateDevice(physical, &info, nullptr, &device), "open " + description);
  return device;
}

}  // namespace heddle::detail
