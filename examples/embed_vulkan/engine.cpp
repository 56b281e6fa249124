#include "engine.hpp"

#include <algorithm>
#include <array>
#include <iostream>
#include <string>

namespace {

void check(VkResult result) {
  if (result != VK_SUCCESS) throw std::runtime_error("Vulkan error " + std::to_string(result));
}

VkBool32 complain(VkDebugUtilsMessageSeverityFlagBitsEXT, VkDebugUtilsMessageTypeFlagsEXT,
                  const VkDebugUtilsMessengerCallbackDataEXT* data, void* complaints) {
  std::cerr << data->pMessage << '\n';
  ++*static_cast<int*>(complaints);
  return VK_FALSE;
}

constexpr const char* kLayer = "VK_LAYER_KHRONOS_validation";

/// Without this setting, newer layers miss the hazards of dispatches.
const void* watch_shaders() {
#ifdef VK_EXT_layer_settings
  static constexpr VkBool32 kOn = VK_TRUE;
  static constexpr VkLayerSettingEXT kSetting{kLayer, "syncval_shader_accesses_heuristic",
                                              VK_LAYER_SETTING_TYPE_BOOL32_EXT, 1, &kOn};
  static constexpr VkLayerSettingsCreateInfoEXT kSettings{
      VK_STRUCTURE_TYPE_LAYER_SETTINGS_CREATE_INFO_EXT, nullptr, 1, &kSetting};
  return &kSettings;
#else
  return nullptr;
#endif
}

uint32_t compute_family(VkPhysicalDevice physical) {
  std::array<VkQueueFamilyProperties, 16> families = {};
  uint32_t count = families.size();
  vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families.data());
  for (uint32_t family = 0; family < count; ++family) {
    if ((families[family].queueFlags & VK_QUEUE_COMPUTE_BIT) != 0) return family;
  }
  throw Unavailable("the first Vulkan device cannot compute");
}

uint32_t mappable_type(VkPhysicalDevice physical, uint32_t allowed) {
  constexpr VkMemoryPropertyFlags kMappable =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  VkPhysicalDeviceMemoryProperties memory;
  vkGetPhysicalDeviceMemoryProperties(physical, &memory);
  // Vulkan promises every buffer such a type.
  uint32_t type = 0;
  while ((allowed >> type & 1) == 0 ||
         (memory.memoryTypes[type].propertyFlags & kMappable) != kMappable)
    ++type;
  return type;
}

}  // namespace

Instance::Instance(int& complaints) {
  static constexpr VkApplicationInfo kApplication{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                                  .apiVersion = VK_API_VERSION_1_1};
  static constexpr std::array kExtensions = {VK_EXT_DEBUG_UTILS_EXTENSION_NAME,
                                             VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME};
  static constexpr auto kSynchronisation =
      VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
  validation_ = {VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT, watch_shaders(), 1, &kSynchronisation};
  info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
          .pNext = &validation_,
          .pApplicationInfo = &kApplication,
          .enabledLayerCount = 1,
          .ppEnabledLayerNames = &kLayer,
          .enabledExtensionCount = kExtensions.size(),
          .ppEnabledExtensionNames = kExtensions.data()};
  const VkResult result = vkCreateInstance(&info, nullptr, &handle);
  if (result == VK_ERROR_LAYER_NOT_PRESENT) throw Unavailable("there are no validation layers");
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) throw Unavailable("there is no Vulkan driver");
  check(result);

  const VkDebugUtilsMessengerCreateInfoEXT listening{
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                         VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT |
                     VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
      .pfnUserCallback = complain,
      .pUserData = &complaints};
  check(reinterpret_cast<PFN_vkCreateDebugUtilsMessengerEXT>(vkGetInstanceProcAddr(
      handle, "vkCreateDebugUtilsMessengerEXT"))(handle, &listening, nullptr, &messenger_));

  uint32_t count = 1;
  if (vkEnumeratePhysicalDevices(handle, &count, &physical) < 0 || count == 0)
    throw Unavailable("there is no Vulkan device");
  static constexpr float kPriority = 1;
  compute_queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                   .queueFamilyIndex = compute_family(physical),
                   .queueCount = 1,
                   .pQueuePriorities = &kPriority};
}

Instance::~Instance() {
  reinterpret_cast<PFN_vkDestroyDebugUtilsMessengerEXT>(vkGetInstanceProcAddr(
      handle, "vkDestroyDebugUtilsMessengerEXT"))(handle, messenger_, nullptr);
  vkDestroyInstance(handle, nullptr);
}

template <class Info, class Handle>
Handle Engine::make(VkResult (*create)(VkDevice, const Info*, const VkAllocationCallbacks*,
                                       Handle*),
                    void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*),
                    const Info& info) {
  Handle handle = VK_NULL_HANDLE;
  check(create(device, &info, nullptr, &handle));
  destroyers_.emplace_back([=, this] { destroy(device, handle, nullptr); });
  return handle;
}

Engine::Engine(const Instance& instance, const VkDeviceCreateInfo& info)
    : physical_(instance.physical) {
  check(vkCreateDevice(physical_, &info, nullptr, &device));
  const uint32_t family = instance.compute_queue.queueFamilyIndex;
  vkGetDeviceQueue(device, family, 0, &queue_);
  make_pipeline();
  const VkCommandBufferAllocateInfo allocate{
      .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
      .commandPool =
          make(vkCreateCommandPool, vkDestroyCommandPool,
               {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, .queueFamilyIndex = family}),
      .commandBufferCount = 1};
  check(vkAllocateCommandBuffers(device, &allocate, &command_buffer));
  const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  check(vkBeginCommandBuffer(command_buffer, &begin));
}

Engine::~Engine() {
  for (; !destroyers_.empty(); destroyers_.pop_back()) destroyers_.back()();
  vkDestroyPipeline(device, pipeline_, nullptr);
  vkDestroyDevice(device, nullptr);
}

void Engine::make_pipeline() {
  const std::vector<uint32_t> code = {
#include "affine.inc"
  };
  const VkDescriptorSetLayoutBinding binding{0, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1,
                                             VK_SHADER_STAGE_COMPUTE_BIT};
  set_layout_ = make(vkCreateDescriptorSetLayout, vkDestroyDescriptorSetLayout,
                     {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                      .bindingCount = 1,
                      .pBindings = &binding});
  const VkPushConstantRange arguments{VK_SHADER_STAGE_COMPUTE_BIT, 0, 2 * sizeof(float)};
  layout_ = make(vkCreatePipelineLayout, vkDestroyPipelineLayout,
                 {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                  .setLayoutCount = 1,
                  .pSetLayouts = &set_layout_,
                  .pushConstantRangeCount = 1,
                  .pPushConstantRanges = &arguments});
  VkShaderModule shader = make(vkCreateShaderModule, vkDestroyShaderModule,
                               {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                .codeSize = 4 * code.size(),
                                .pCode = code.data()});
  const VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = shader,
                .pName = "main"},
      .layout = layout_};
  check(vkCreateComputePipelines(device, VK_NULL_HANDLE, 1, &info, nullptr, &pipeline_));
}

Storage Engine::make_storage(std::span<const std::byte> contents, bool has_address) {
  Storage storage{.usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT};
  if (has_address) storage.usage |= VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  storage.handle = make(vkCreateBuffer, vkDestroyBuffer,
                        {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                         .size = contents.size(),
                         .usage = storage.usage});
  VkMemoryRequirements needs;
  vkGetBufferMemoryRequirements(device, storage.handle, &needs);
  const VkMemoryAllocateFlagsInfo flags{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO, nullptr,
                                        VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  VkDeviceMemory memory =
      make(vkAllocateMemory, vkFreeMemory,
           {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, has_address ? &flags : nullptr, needs.size,
            mappable_type(physical_, needs.memoryTypeBits)});
  check(vkBindBufferMemory(device, storage.handle, memory, 0));
  void* mapped = nullptr;
  check(vkMapMemory(device, memory, 0, VK_WHOLE_SIZE, 0, &mapped));
  storage.bytes = {static_cast<std::byte*>(mapped), contents.size()};
  std::ranges::copy(contents, storage.bytes.begin());

  const VkDescriptorPoolSize one{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1};
  const VkDescriptorSetAllocateInfo allocate{
      .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
      .descriptorPool = make(vkCreateDescriptorPool, vkDestroyDescriptorPool,
                             {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                              .maxSets = 1,
                              .poolSizeCount = 1,
                              .pPoolSizes = &one}),
      .descriptorSetCount = 1,
      .pSetLayouts = &set_layout_};
  check(vkAllocateDescriptorSets(device, &allocate, &storage.descriptors));
  constexpr size_t kPromisedRange = 1 << 27;  // What every device's descriptors reach.
  const VkDescriptorBufferInfo range{storage.handle, 0, std::min(contents.size(), kPromisedRange)};
  const VkWriteDescriptorSet write{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                   .dstSet = storage.descriptors,
                                   .descriptorCount = 1,
                                   .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                   .pBufferInfo = &range};
  vkUpdateDescriptorSets(device, 1, &write, 0, nullptr);
  return storage;
}

void Engine::affine(const Storage& values, float scale, float shift) const {
  const std::array arguments = {scale, shift};
  vkCmdBindPipeline(command_buffer, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline_);
  vkCmdBindDescriptorSets(command_buffer, VK_PIPELINE_BIND_POINT_COMPUTE, layout_, 0, 1,
                          &values.descriptors, 0, nullptr);
  vkCmdPushConstants(command_buffer, layout_, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof arguments,
                     arguments.data());
  vkCmdDispatch(command_buffer, uint32_t(values.bytes.size() / sizeof(float) + 63) / 64, 1, 1);
}

void Engine::barrier(VkPipelineStageFlags stage, VkAccessFlags access) const {
  const VkMemoryBarrier memory{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr,
                               VK_ACCESS_SHADER_WRITE_BIT, access};
  vkCmdPipelineBarrier(command_buffer, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, stage, 0, 1, &memory,
                       0, nullptr, 0, nullptr);
}

void Engine::barrier() const {
  barrier(VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
          VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT);
}

void Engine::finish() const {
  barrier(VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
  check(vkEndCommandBuffer(command_buffer));
  const VkSubmitInfo submit{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                            .commandBufferCount = 1,
                            .pCommandBuffers = &command_buffer};
  check(vkQueueSubmit(queue_, 1, &submit, VK_NULL_HANDLE));
  check(vkQueueWaitIdle(queue_));
}
