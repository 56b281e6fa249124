/* Runs an export on the caller's Vulkan device. Include your loader's header first, if it is not
 * Vulkan's own. */
#ifndef HEDDLE_EXPORT_VULKAN_H
#define HEDDLE_EXPORT_VULKAN_H

#include <string.h>
#include <vulkan/vulkan_core.h>

#include "heddle_export.h"

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C. */

typedef struct {
  VkDescriptorSetLayout set_layout;
  VkPipelineLayout layout;
  VkPipeline pipeline;
} heddle_vk_kernel;

/* Where one of the export's buffers starts. It needs `address` if the export is `by_address`, and
 * otherwise the other two. */
typedef struct {
  VkBuffer buffer;
  VkDeviceSize offset;
  uint64_t address;
} heddle_vk_buffer;

/* C and C++ share no initialiser that gives only the first member and no warning. */
#define HEDDLE_VK_INFO(Type, name, TYPE) \
  Type name;                             \
  memset(&(name), 0, sizeof(name));      \
  (name).sType = VK_STRUCTURE_TYPE_##TYPE

static inline void heddle_vk_destroy(const heddle_export* exported, VkDevice device,
                                     heddle_vk_kernel* kernels) {
  for (uint32_t i = 0; i < exported->kernel_count; ++i) {
    vkDestroyPipeline(device, kernels[i].pipeline, NULL);
    vkDestroyPipelineLayout(device, kernels[i].layout, NULL);
    vkDestroyDescriptorSetLayout(device, kernels[i].set_layout, NULL);
    memset(&kernels[i], 0, sizeof kernels[i]);
  }
}

static inline VkResult heddle_vk_make_layout(const heddle_export* exported, VkDevice device,
                                             const heddle_kernel* kernel, heddle_vk_kernel* made) {
  const uint32_t descriptors = exported->by_address ? 0 : kernel->binding_count;
  VkDescriptorSetLayoutBinding bindings[HEDDLE_MOST_ARGUMENTS];
  for (uint32_t i = 0; i < descriptors; ++i) {
    const VkDescriptorSetLayoutBinding binding = {i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1,
                                                  VK_SHADER_STAGE_COMPUTE_BIT, NULL};
    bindings[i] = binding;
  }
  HEDDLE_VK_INFO(VkDescriptorSetLayoutCreateInfo, set_info, DESCRIPTOR_SET_LAYOUT_CREATE_INFO);
  set_info.bindingCount = descriptors;
  set_info.pBindings = bindings;
  VkDescriptorSetLayout set_layout = VK_NULL_HANDLE;
  VkResult result = vkCreateDescriptorSetLayout(device, &set_info, NULL, &set_layout);
  if (result != VK_SUCCESS) return result;
  made->set_layout = set_layout;

  const VkPushConstantRange arguments = {
      VK_SHADER_STAGE_COMPUTE_BIT, 0,
      8 * (kernel->binding_count - descriptors) + 4 * kernel->param_count};
  HEDDLE_VK_INFO(VkPipelineLayoutCreateInfo, info, PIPELINE_LAYOUT_CREATE_INFO);
  info.setLayoutCount = 1;
  info.pSetLayouts = &set_layout;
  info.pushConstantRangeCount = arguments.size > 0;
  info.pPushConstantRanges = &arguments;
  VkPipelineLayout layout = VK_NULL_HANDLE;
  result = vkCreatePipelineLayout(device, &info, NULL, &layout);
  if (result == VK_SUCCESS) made->layout = layout;
  return result;
}

static inline VkResult heddle_vk_make_pipeline(VkDevice device, VkPipelineCache cache,
                                               const heddle_kernel* kernel,
                                               heddle_vk_kernel* made) {
  HEDDLE_VK_INFO(VkShaderModuleCreateInfo, code, SHADER_MODULE_CREATE_INFO);
  code.codeSize = kernel->code_bytes;
  code.pCode = (const uint32_t*)kernel->code;
  HEDDLE_VK_INFO(VkComputePipelineCreateInfo, info, COMPUTE_PIPELINE_CREATE_INFO);
  VkResult result = vkCreateShaderModule(device, &code, NULL, &info.stage.module);
  if (result != VK_SUCCESS) return result;
  info.layout = made->layout;
  info.stage.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO;
  info.stage.stage = VK_SHADER_STAGE_COMPUTE_BIT;
  info.stage.pName = kernel->entry;
  HEDDLE_VK_INFO(VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT, subgroup,
                 PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO_EXT);
  subgroup.requiredSubgroupSize = kernel->subgroup_size;
  if (kernel->subgroup_size != 0) {
    info.stage.pNext = &subgroup;
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT;
  }
  result = vkCreateComputePipelines(device, cache, 1, &info, NULL, &made->pipeline);
  vkDestroyShaderModule(device, info.stage.module, NULL);
  return result;
}

/* Fills `kernel_count` places, or fails and keeps nothing. The cache may be null. */
static inline VkResult heddle_vk_create(const heddle_export* exported, VkDevice device,
                                        VkPipelineCache cache, heddle_vk_kernel* kernels) {
  VkResult result = VK_SUCCESS;
  for (uint32_t i = 0; i < exported->kernel_count; ++i) memset(&kernels[i], 0, sizeof kernels[i]);
  for (uint32_t i = 0; i < exported->kernel_count && result == VK_SUCCESS; ++i) {
    result = heddle_vk_make_layout(exported, device, &exported->kernels[i], &kernels[i]);
    if (result == VK_SUCCESS)
      result = heddle_vk_make_pipeline(device, cache, &exported->kernels[i], &kernels[i]);
  }
  if (result != VK_SUCCESS) heddle_vk_destroy(exported, device, kernels);
  return result;
}

/* Enough descriptors to record both stages `calls` times. Reset or destroy it once they have run.
 */
static inline VkResult heddle_vk_create_pool(const heddle_export* exported, VkDevice device,
                                             uint32_t calls, VkDescriptorPool* pool) {
  const VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                     calls * exported->binding_count + 1};
  HEDDLE_VK_INFO(VkDescriptorPoolCreateInfo, info, DESCRIPTOR_POOL_CREATE_INFO);
  info.maxSets = calls * exported->launch_count + 1;
  info.poolSizeCount = 1;
  info.pPoolSizes = &size;
  return vkCreateDescriptorPool(device, &info, NULL, pool);
}

/* All that a recording needs of the caller's. */
typedef struct {
  VkDevice device;
  VkCommandBuffer commands;
  VkDescriptorPool pool; /* Unused if the export is `by_address`. */
  const heddle_vk_kernel* kernels;
  const heddle_vk_buffer* buffers; /* `buffer_count` of them. */
} heddle_vk_call;

static inline VkResult heddle_vk_bind(const heddle_vk_call* call, const uint64_t* values,
                                      const heddle_dispatch* dispatch, uint32_t count) {
  const heddle_vk_kernel* kernel = &call->kernels[dispatch->kernel];
  HEDDLE_VK_INFO(VkDescriptorSetAllocateInfo, info, DESCRIPTOR_SET_ALLOCATE_INFO);
  info.descriptorPool = call->pool;
  info.descriptorSetCount = 1;
  info.pSetLayouts = &kernel->set_layout;
  HEDDLE_VK_INFO(VkWriteDescriptorSet, write, WRITE_DESCRIPTOR_SET);
  const VkResult result = vkAllocateDescriptorSets(call->device, &info, &write.dstSet);
  if (result != VK_SUCCESS) return result;
  VkDescriptorBufferInfo ranges[HEDDLE_MOST_ARGUMENTS];
  for (uint32_t i = 0; i < count; ++i) {
    const heddle_binding* binding = &dispatch->bindings[i];
    ranges[i].buffer = call->buffers[binding->buffer].buffer;
    ranges[i].offset = call->buffers[binding->buffer].offset + values[binding->offset];
    ranges[i].range = values[binding->bytes];
  }
  write.descriptorCount = count;
  write.descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
  write.pBufferInfo = ranges;
  vkUpdateDescriptorSets(call->device, 1, &write, 0, NULL);
  vkCmdBindDescriptorSets(call->commands, VK_PIPELINE_BIND_POINT_COMPUTE, kernel->layout, 0, 1,
                          &write.dstSet, 0, NULL);
  return VK_SUCCESS;
}

/* Makes later dispatches wait for earlier ones, and see what they wrote. */
static inline void heddle_vk_barrier(VkCommandBuffer commands) {
  HEDDLE_VK_INFO(VkMemoryBarrier, memory, MEMORY_BARRIER);
  memory.srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT;
  memory.dstAccessMask = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT;
  vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                       VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, 0, 1, &memory, 0, NULL, 0, NULL);
}

static inline void heddle_vk_push(const heddle_export* exported, const heddle_vk_call* call,
                                  const uint64_t* values, const heddle_dispatch* dispatch) {
  const heddle_kernel* kernel = &exported->kernels[dispatch->kernel];
  uint32_t words[3 * HEDDLE_MOST_ARGUMENTS];
  uint32_t count = 0;
  for (uint32_t i = 0; exported->by_address && i < kernel->binding_count; ++i) {
    const heddle_binding* binding = &dispatch->bindings[i];
    const uint64_t address = call->buffers[binding->buffer].address + values[binding->offset];
    words[count++] = (uint32_t)address;
    words[count++] = (uint32_t)(address >> 32);
  }
  for (uint32_t i = 0; i < kernel->param_count; ++i) words[count++] = dispatch->params[i];
  if (count == 0) return;
  vkCmdPushConstants(call->commands, call->kernels[dispatch->kernel].layout,
                     VK_SHADER_STAGE_COMPUTE_BIT, 0, 4 * count, words);
}

/* Records a stage's dispatches and the barriers between them. Those before and after are the
 * caller's. A buffer that is not aligned gives VK_ERROR_VALIDATION_FAILED_EXT. */
static inline VkResult heddle_vk_record(const heddle_export* exported, const uint64_t* values,
                                        heddle_stage stage, const heddle_vk_call* call) {
  for (uint32_t i = 0; i < exported->buffer_count; ++i) {
    if (!exported->buffers[i].used_in[stage]) continue;
    const uint64_t start =
        exported->by_address ? call->buffers[i].address : call->buffers[i].offset;
    if (start % exported->buffers[i].alignment != 0) return VK_ERROR_VALIDATION_FAILED_EXT;
  }
  heddle_dispatch dispatch;
  for (dispatch.launch = NULL; heddle_next(exported, values, stage, &dispatch);) {
    const uint32_t bindings = exported->kernels[dispatch.kernel].binding_count;
    if (dispatch.follows_barrier) heddle_vk_barrier(call->commands);
    if (dispatch.is_first_piece) {
      vkCmdBindPipeline(call->commands, VK_PIPELINE_BIND_POINT_COMPUTE,
                        call->kernels[dispatch.kernel].pipeline);
    }
    if (dispatch.is_first_piece && !exported->by_address && bindings > 0) {
      const VkResult result = heddle_vk_bind(call, values, &dispatch, bindings);
      if (result != VK_SUCCESS) return result;
    }
    heddle_vk_push(exported, call, values, &dispatch);
    vkCmdDispatch(call->commands, dispatch.groups[0], dispatch.groups[1], dispatch.groups[2]);
  }
  return VK_SUCCESS;
}

#undef HEDDLE_VK_INFO
/* NOLINTEND(modernize-*, readability-identifier-naming) */
#endif
