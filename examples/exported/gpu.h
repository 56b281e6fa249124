/* The least of Vulkan 1.1 that computes: it stands for your engine. Any failure ends the program.
 */
#ifndef GPU_H
#define GPU_H

#include <vulkan/vulkan.h>

/* One device, with one mapped buffer and one command buffer, which is recording from the start. */
typedef struct {
  VkInstance instance;
  VkDevice device;
  VkQueue queue;
  VkCommandPool pool;
  VkCommandBuffer commands;
  VkDeviceMemory memory;
  VkBuffer buffer;
  unsigned char* bytes;
} Gpu;

void check(VkResult result);
Gpu gpu_open(VkDeviceSize bytes);
/* Submits the command buffer, and waits until the host can read the results. */
void gpu_finish(const Gpu* gpu);
void gpu_close(const Gpu* gpu);

#endif
