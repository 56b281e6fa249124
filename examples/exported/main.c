/* Runs layer.hd from its export: `exported [ROWS]`. It links the Vulkan loader and nothing else. */
#include <stdio.h>
#include <stdlib.h>

#include "gpu.h"
#include "heddle_export_vulkan.h"
#include "layer.h"

enum { kInputs = 64, kHidden = 96, kOutputs = 32 };

/* GGUF's q8_0: an f16 scale, and 32 codes. */
typedef struct {
  uint16_t scale;
  int8_t codes[32];
} Block;

/* Small whole numbers and a scale of 1/2 keep every sum exact. */
static int small(int index) { return (index * 37 + index / 11) % 7 - 3; }
static float weight(int index) { return 0.5F * (float)small(index); }

static void fill_weights(void* memory, int count) {
  Block* blocks = memory;
  for (int i = 0; i < count; ++i) {
    blocks[i / 32].scale = 0x3800;
    blocks[i / 32].codes[i % 32] = (int8_t)small(i);
  }
}

static int count_wrong(const float* x, const float* y) {
  float hidden[kHidden] = {0};
  for (int i = 0; i < kHidden * kInputs; ++i) hidden[i / kInputs] += x[i % kInputs] * weight(i);
  int wrong = 0;
  for (int n = 0; n < kOutputs; ++n) {
    float sum = 0;
    for (int k = 0; k < kHidden; ++k)
      sum += hidden[k] > 0 ? hidden[k] * weight(n * kHidden + k) : 0;
    wrong += y[n] != sum;
  }
  return wrong;
}

int main(int argc, char** argv) {
  const uint32_t rows = argc > 1 ? (uint32_t)strtoul(argv[1], NULL, 10) : 5;

  const uint32_t sizes[layer_sizes] = {[layer_size_m] = rows};
  uint64_t values[layer_values];
  const char* refusal = heddle_set_sizes(&layer_export, sizes, values);
  if (refusal) {
    puts(refusal);
    return 2;
  }

  heddle_vk_buffer buffers[layer_buffers] = {{0}};
  VkDeviceSize end = 0;
  for (uint32_t i = 0; i < layer_buffers; ++i) {
    const uint32_t alignment = layer_export.buffers[i].alignment;
    buffers[i].offset = (end + alignment - 1) / alignment * alignment;
    end = buffers[i].offset + heddle_buffer_bytes(&layer_export, values, i);
  }

  const Gpu gpu = gpu_open(end);
  for (uint32_t i = 0; i < layer_buffers; ++i) buffers[i].buffer = gpu.buffer;
  float* x = (float*)(gpu.bytes + buffers[layer_buffer_x].offset);
  for (int i = 0; i < (int)rows * kInputs; ++i) x[i] = (float)small(3 * i + 1);
  fill_weights(gpu.bytes + buffers[layer_buffer_up].offset, kHidden * kInputs);
  fill_weights(gpu.bytes + buffers[layer_buffer_down].offset, kOutputs * kHidden);

  heddle_vk_kernel kernels[layer_kernels];
  heddle_vk_call call = {gpu.device, gpu.commands, VK_NULL_HANDLE, kernels, buffers};
  check(heddle_vk_create(&layer_export, gpu.device, VK_NULL_HANDLE, kernels));
  check(heddle_vk_create_pool(&layer_export, gpu.device, 1, &call.pool));
  check(heddle_vk_record(&layer_export, values, heddle_prepare, &call));
  heddle_vk_barrier(gpu.commands);
  check(heddle_vk_record(&layer_export, values, heddle_run, &call));

  gpu_finish(&gpu);
  const float* y = (const float*)(gpu.bytes + buffers[layer_buffer_y].offset);
  int wrong = 0;
  for (uint32_t row = 0; row < rows; ++row)
    wrong += count_wrong(x + row * kInputs, y + row * kOutputs);
  printf("%u rows: %d of %u values wrong\n", rows, wrong, rows * kOutputs);

  vkDestroyDescriptorPool(gpu.device, call.pool, NULL);
  heddle_vk_destroy(&layer_export, gpu.device, kernels);
  gpu_close(&gpu);
  return wrong != 0;
}
