#include "gpu.h"

#include <stdio.h>
#include <stdlib.h>

void check(VkResult result) {
  if (result == VK_SUCCESS) return;
  printf("Vulkan error %d\n", result);
  exit(1);
}

static void skip(const char* why) {
  printf("skipped the exported example: %s\n", why);
  exit(77);
}

static uint32_t compute_family(VkPhysicalDevice physical) {
  VkQueueFamilyProperties families[16];
  uint32_t count = 16, family = 0;
  vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
  while (family < count && !(families[family].queueFlags & VK_QUEUE_COMPUTE_BIT)) ++family;
  if (family == count) skip("the first Vulkan device cannot compute");
  return family;
}

static void make_buffer(Gpu* gpu, VkPhysicalDevice physical, VkDeviceSize bytes) {
  const VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                   .size = bytes,
                                   .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT};
  check(vkCreateBuffer(gpu->device, &info, NULL, &gpu->buffer));
  VkMemoryRequirements needs;
  vkGetBufferMemoryRequirements(gpu->device, gpu->buffer, &needs);
  VkPhysicalDeviceMemoryProperties offered;
  vkGetPhysicalDeviceMemoryProperties(physical, &offered);
  /* Vulkan promises every buffer such a type. */
  const VkFlags mappable =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  uint32_t type = 0;
  while (!(needs.memoryTypeBits >> type & 1) ||
         (offered.memoryTypes[type].propertyFlags & mappable) != mappable)
    ++type;
  const VkMemoryAllocateInfo memory = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, needs.size,
                                       type};
  check(vkAllocateMemory(gpu->device, &memory, NULL, &gpu->memory));
  check(vkBindBufferMemory(gpu->device, gpu->buffer, gpu->memory, 0));
  void* mapped = NULL;
  check(vkMapMemory(gpu->device, gpu->memory, 0, VK_WHOLE_SIZE, 0, &mapped));
  gpu->bytes = mapped;
}

Gpu gpu_open(VkDeviceSize bytes) {
  Gpu gpu;
  const VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                         .apiVersion = VK_API_VERSION_1_1};
  const VkInstanceCreateInfo instance = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                         .pApplicationInfo = &application};
  const VkResult result = vkCreateInstance(&instance, NULL, &gpu.instance);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) skip("there is no Vulkan driver");
  check(result);
  VkPhysicalDevice physical = VK_NULL_HANDLE;
  uint32_t count = 1;
  if (vkEnumeratePhysicalDevices(gpu.instance, &count, &physical) < 0 || count == 0)
    skip("there is no Vulkan device");

  const float priority = 1;
  const VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                         .queueFamilyIndex = compute_family(physical),
                                         .queueCount = 1,
                                         .pQueuePriorities = &priority};
  const VkDeviceCreateInfo device = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                     .queueCreateInfoCount = 1,
                                     .pQueueCreateInfos = &queue};
  check(vkCreateDevice(physical, &device, NULL, &gpu.device));
  vkGetDeviceQueue(gpu.device, queue.queueFamilyIndex, 0, &gpu.queue);
  make_buffer(&gpu, physical, bytes);

  const VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                        .queueFamilyIndex = queue.queueFamilyIndex};
  check(vkCreateCommandPool(gpu.device, &pool, NULL, &gpu.pool));
  const VkCommandBufferAllocateInfo commands = {
      .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
      .commandPool = gpu.pool,
      .commandBufferCount = 1};
  check(vkAllocateCommandBuffers(gpu.device, &commands, &gpu.commands));
  const VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  check(vkBeginCommandBuffer(gpu.commands, &begin));
  return gpu;
}

void gpu_finish(const Gpu* gpu) {
  const VkMemoryBarrier to_host = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL,
                                   VK_ACCESS_SHADER_WRITE_BIT, VK_ACCESS_HOST_READ_BIT};
  vkCmdPipelineBarrier(gpu->commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                       VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &to_host, 0, NULL, 0, NULL);
  check(vkEndCommandBuffer(gpu->commands));
  const VkSubmitInfo submit = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                               .commandBufferCount = 1,
                               .pCommandBuffers = &gpu->commands};
  check(vkQueueSubmit(gpu->queue, 1, &submit, VK_NULL_HANDLE));
  check(vkQueueWaitIdle(gpu->queue));
}

void gpu_close(const Gpu* gpu) {
  vkDestroyCommandPool(gpu->device, gpu->pool, NULL);
  vkDestroyBuffer(gpu->device, gpu->buffer, NULL);
  vkFreeMemory(gpu->device, gpu->memory, NULL);
  vkDestroyDevice(gpu->device, NULL);
  vkDestroyInstance(gpu->instance, NULL);
}
