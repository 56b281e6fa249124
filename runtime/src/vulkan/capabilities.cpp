#include "vulkan/capabilities.hpp"

#include <algorithm>
#include <thread>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"
#include "vulkan/instance.hpp"
#include "vulkan/matrices.hpp"

namespace heddle::detail::inline runtime {
namespace {

template <class Head, class Link>
void chain(Head& head, Link& link, bool wanted = true) {
  if (!wanted) return;
  link.pNext = const_cast<void*>(head.pNext);
  head.pNext = &link;
}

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
  VkPhysicalDevicePCIBusInfoPropertiesEXT pci{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT};
  VkPhysicalDeviceShaderCoreProperties2AMD amd{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD};
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
};

uint32_t max_descriptors(const VkPhysicalDeviceLimits& limits) {
  return std::min({limits.maxPerStageDescriptorStorageBuffers, limits.maxPerStageResources,
                   limits.maxDescriptorSetStorageBuffers});
}

uint32_t compute_units_of(const Properties& properties) {
  const VkPhysicalDeviceType type = properties.core.properties.deviceType;
  if (type == VK_PHYSICAL_DEVICE_TYPE_CPU) return std::max(1U, std::thread::hardware_concurrency());
  if (properties.amd.activeComputeUnitCount != 0) return properties.amd.activeComputeUnitCount;
  if (properties.nvidia.shaderSMCount != 0) return properties.nvidia.shaderSMCount;
  // Vulkan itself does not tell, so another GPU gets a figure that is typical of its kind.
  return type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 64 : 16;
}

void take_limits(Target& target, const VkPhysicalDeviceProperties& properties) {
  const VkPhysicalDeviceLimits& limits = properties.limits;
  target.cpu_class = properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  target.max_invocations =
      std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]);
  target.max_workgroup_bytes = limits.maxComputeSharedMemorySize;
  std::ranges::copy(limits.maxComputeWorkGroupCount, target.max_grid.begin());
  target.max_parameter_bytes = limits.maxPushConstantsSize;
  target.max_buffers =
      target.device_addresses ? limits.maxPushConstantsSize / 8 : max_descriptors(limits);
  target.max_buffer_bytes =
      target.device_addresses ? uint64_t{1} << 40 : limits.maxStorageBufferRange;
  // A vector of four words is indexed from the start of its binding.
  target.binding_alignment =
      target.device_addresses ? 4 : std::max(16U, uint32_t(limits.minStorageBufferOffsetAlignment));
}

bool can_pin_subgroups(const Properties& properties) {
  return (properties.size_control.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
}

/// A driver may run any size in its range, so none is used unless it is pinned or the only one.
void take_subgroups(Target& target, const FeatureSet& available, const Properties& properties) {
  const auto& control = properties.size_control;
  const bool pins = can_pin_subgroups(properties);
  if (available.has(Feature::size_control) && available.has(Feature::full_subgroups) &&
      (pins || control.minSubgroupSize == control.maxSubgroupSize) &&
      (properties.subgroups.supportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) != 0) {
    target.subgroup_size = std::clamp(32U, control.minSubgroupSize, control.maxSubgroupSize);
    if (pins) target.max_subgroups = control.maxComputeWorkgroupSubgroups;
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

/// The major one, from a description that ends as ", Mesa 22.3.6 (LLVM 15.0.6)" does.
std::optional<int64_t> mesa_version(std::string_view description) {
  constexpr std::string_view kMark = ", Mesa ";
  const size_t at = description.find(kMark);
  if (at == std::string_view::npos) return std::nullopt;
  return parse_integer(split(description.substr(at + kMark.size()), '.')[0]);
}

bool takes_bf16(const MatrixShape& shape) { return shape.a == bf16 || shape.b == bf16; }

std::set<Feature> relied_on(const Target& target, bool has_float16) {
  std::set<Feature> features;
  const auto add = [&](bool is_used, std::initializer_list<Feature> more) {
    if (is_used) features.insert(more);
  };
  add(target.device_addresses, {Feature::addresses, Feature::int64});
  add(target.storage_8bit, {Feature::storage_8bit});
  add(target.storage_16bit, {Feature::storage_16bit});
  add(has_float16, {Feature::float16});
  add(target.int8_dot, {Feature::dot_product});
  add(target.subgroup_size != 0, {Feature::size_control, Feature::full_subgroups});
  add(!target.matrix_shapes.empty(),
      {Feature::matrices, Feature::memory_model, Feature::device_scope, Feature::int8});
  add(std::ranges::any_of(target.matrix_shapes, takes_bf16),
      {Feature::bf16_type, Feature::bf16_matrices});
  return features;
}

}  // namespace

Capabilities::Capabilities(const VulkanApi& api, VkPhysicalDevice device, bool portable)
    : physical(device) {
  if (identify(api)) take(api, FeatureSet::offered_by(api, physical, portable), portable);
}

Capabilities::Capabilities(const VulkanApi& api, VkPhysicalDevice device, FeatureSet enabled)
    : physical(device) {
  if (!identify(api)) return;
  // lavapipe loads past the end of a buffer that it reaches by address. Only heddle's own buffers
  // have room for that.
  if (is_software) enabled.features.erase(Feature::addresses);
  take(api, enabled, false);
  if (!is_software) return;
  // What `probe` would find must be assumed, or known by the version.
  target.exact_f16 = false;
  if (mesa_version(description).value_or(INT64_MAX) <= 22) problem = kEndsLoops;
}

DeviceInfo Capabilities::info_with(std::string id) const {
  using enum DeviceInfo::Kind;
  return {std::move(id), description,
          problem,       is_software ? software : is_discrete ? discrete : integrated,
          pci_address,   heap_bytes,
          max_allocation};
}

std::optional<uint64_t> Capabilities::free_bytes(const VulkanApi& api) const {
  if (!has_budget) return std::nullopt;
  VkPhysicalDeviceMemoryBudgetPropertiesEXT budget{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
  VkPhysicalDeviceMemoryProperties2 memory{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                           &budget};
  api.GetPhysicalDeviceMemoryProperties2(physical, &memory);
  return budget.heapBudget[heap] - std::min(budget.heapBudget[heap], budget.heapUsage[heap]);
}

bool Capabilities::identify(const VulkanApi& api) {
  VkPhysicalDeviceProperties core;
  api.GetPhysicalDeviceProperties(physical, &core);
  description = core.deviceName;
  is_software = core.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  is_discrete = core.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  VkPhysicalDeviceMemoryProperties memory;
  api.GetPhysicalDeviceMemoryProperties(physical, &memory);
  for (uint32_t index = 0; index < memory.memoryHeapCount; ++index) {
    const auto [size, flags] = memory.memoryHeaps[index];
    if ((flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0 && size > heap_bytes)
      std::tie(heap, heap_bytes) = std::pair(index, size);
  }
  const auto families =
      enumerate<VkQueueFamilyProperties>(api.GetPhysicalDeviceQueueFamilyProperties, physical);
  const auto family = std::ranges::find_if(families, [](const VkQueueFamilyProperties& queues) {
    return (queues.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0;
  });
  if (family == families.end() || core.apiVersion < VK_API_VERSION_1_1) {
    problem = "it does not offer Vulkan 1.1 with a compute queue";
    return false;
  }
  queue_family = uint32_t(family - families.begin());
  timestamp_bits = family->timestampValidBits;
  timestamp_ms = core.limits.timestampPeriod * 1e-6;
  return true;
}

void Capabilities::take(const VulkanApi& api, const FeatureSet& available, bool portable) {
  const auto offered =
      enumerate<VkExtensionProperties>(api.EnumerateDeviceExtensionProperties, physical, nullptr);
  Properties properties;
  chain(properties.core, properties.maintenance);
  chain(properties.core, properties.buffers,
        has_extension(offered, VK_KHR_MAINTENANCE_4_EXTENSION_NAME));
  chain(properties.core, properties.subgroups);
  chain(properties.core, properties.size_control,
        available.has_extension(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME));
  chain(properties.core, properties.floats,
        available.has_extension(VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME));
  chain(properties.core, properties.dot,
        available.has_extension(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME));
  chain(properties.core, properties.driver,
        has_extension(offered, VK_KHR_DRIVER_PROPERTIES_EXTENSION_NAME));
  chain(properties.core, properties.amd,
        has_extension(offered, VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME));
  chain(properties.core, properties.nvidia,
        has_extension(offered, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME));
  const bool is_on_pci = has_extension(offered, VK_EXT_PCI_BUS_INFO_EXTENSION_NAME);
  chain(properties.core, properties.pci, is_on_pci);
  api.GetPhysicalDeviceProperties2(physical, &properties.core);
  const VkPhysicalDeviceProperties& core = properties.core.properties;
  if (properties.driver.driverInfo[0] != '\0')
    description += fmt::format(", {}", static_cast<const char*>(properties.driver.driverInfo));
  max_allocation =
      std::min(properties.maintenance.maxMemoryAllocationSize, properties.buffers.maxBufferSize);
  max_memory_objects = core.limits.maxMemoryAllocationCount;
  has_budget = has_extension(offered, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
  if (const auto& pci = properties.pci; is_on_pci)
    pci_address = fmt::format("{:04x}:{:02x}:{:02x}.{:x}", pci.pciDomain, pci.pciBus, pci.pciDevice,
                              pci.pciFunction);

  used = available;
  if (portable) {
    target.max_buffers = std::min(target.max_buffers, max_descriptors(core.limits));
    return;
  }
  has_float16 =
      available.has(Feature::float16) && properties.floats.shaderSignedZeroInfNanPreserveFloat16;
  can_print = available.has_extension(VK_KHR_SHADER_NON_SEMANTIC_INFO_EXTENSION_NAME);
  target.name = core.deviceName;
  target.device_addresses = available.has(Feature::addresses) && available.has(Feature::int64);
  target.storage_8bit = available.has(Feature::storage_8bit);
  target.storage_16bit = available.has(Feature::storage_16bit);
  target.compute_units = compute_units_of(properties);
  take_limits(target, core);
  take_subgroups(target, available, properties);
  pins_subgroups = can_pin_subgroups(properties);
  take_float_controls(target, properties.floats, has_float16);
  target.int8_dot = available.has(Feature::dot_product);
  if (available.has(Feature::matrices) && has_real_matrix_units(properties, target.subgroup_size) &&
      available.has(Feature::memory_model) && available.has(Feature::device_scope) &&
      available.has(Feature::int8) && has_float16 && target.subgroup_size != 0)
    target.matrix_shapes = matrix_shapes_of(api, physical);
  if (!available.has(Feature::bf16_type) || !available.has(Feature::bf16_matrices))
    std::erase_if(target.matrix_shapes, takes_bf16);
  used.features = relied_on(target, has_float16);
}

VkDevice Capabilities::create_device(const VulkanApi& api) const {
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                          .queueCreateInfoCount = 1,
                          .pQueueCreateInfos = &queue};
  FeatureRequest request(used);
  request.add_to(info);
  VkDevice device = VK_NULL_HANDLE;
  check(api.CreateDevice(physical, &info, nullptr, &device), "open " + description);
  return device;
}

}  // namespace heddle::detail::inline runtime
