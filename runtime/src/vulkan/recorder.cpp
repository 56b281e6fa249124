#include "vulkan/recorder.hpp"

#include <algorithm>

#include "vulkan/allocator.hpp"
#include "vulkan/pipeline.hpp"

namespace heddle::detail {
namespace {

/// The whole words that a kernel may touch through a binding, within its block.
VkDescriptorBufferInfo range_of(const Binding& binding) {
  const auto& allocation = static_cast<const VulkanAllocation&>(*binding.allocation);
  // A descriptor cannot be empty, and an empty view may lie at the start of the next allocation.
  if (binding.lead + binding.size == 0) return {allocation.buffer, allocation.offset, 4};
  return {allocation.buffer, allocation.offset + binding.offset - binding.lead,
          (binding.lead + binding.size + 3) / 4 * 4};
}

bool depend(const Binding& a, const Binding& b) {
  if (a.allocation != b.allocation || (!a.written && !b.written)) return false;
  const VkDescriptorBufferInfo x = range_of(a);
  const VkDescriptorBufferInfo y = range_of(b);
  return x.offset < y.offset + y.range && y.offset < x.offset + x.range;
}

void make_descriptor_pool(const std::shared_ptr<Context>& context, CommandBuffer& commands,
                          Launches launches) {
  VkDescriptorPoolSize size{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 0};
  for (const auto& launch : launches) size.descriptorCount += uint32_t(launch->bindings.size());
  if (size.descriptorCount == 0) return;
  const VkDescriptorPoolCreateInfo info{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                        .maxSets = uint32_t(launches.size()),
                                        .poolSizeCount = 1,
                                        .pPoolSizes = &size};
  commands.descriptors = {context, context->api.CreateDescriptorPool,
                          context->api.DestroyDescriptorPool, info, "make descriptors"};
}

void bind_descriptors(Context& context, const CommandBuffer& commands, const Launch& launch,
                      const Pipeline& pipeline) {
  const VkDescriptorSetAllocateInfo allocate{
      .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
      .descriptorPool = *commands.descriptors,
      .descriptorSetCount = 1,
      .pSetLayouts = &*pipeline.set_layout};
  VkDescriptorSet set = VK_NULL_HANDLE;
  context.check(context.api.AllocateDescriptorSets(context.device, &allocate, &set),
                "make descriptors");
  std::vector<VkDescriptorBufferInfo> ranges;
  for (const Binding& binding : launch.bindings) ranges.push_back(range_of(binding));
  const VkWriteDescriptorSet write{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                   .dstSet = set,
                                   .descriptorCount = uint32_t(ranges.size()),
                                   .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                   .pBufferInfo = ranges.data()};
  context.api.UpdateDescriptorSets(context.device, 1, &write, 0, nullptr);
  context.api.CmdBindDescriptorSets(commands.handle, VK_PIPELINE_BIND_POINT_COMPUTE,
                                    *pipeline.layout, 0, 1, &set, 0, nullptr);
}

void dispatch(Context& context, const CommandBuffer& commands, const Launch& launch) {
  const auto& pipeline = static_cast<const Pipeline&>(Internals::of(launch.kernel));
  context.api.CmdBindPipeline(commands.handle, VK_PIPELINE_BIND_POINT_COMPUTE, *pipeline.handle);
  std::vector<uint32_t> words;
  if (*pipeline.set_layout != VK_NULL_HANDLE) {
    bind_descriptors(context, commands, launch, pipeline);
  } else {
    for (const Binding& binding : launch.bindings) {
      const uint64_t address = static_cast<const VulkanAllocation&>(*binding.allocation).address +
                               binding.offset - binding.lead;
      words.insert(words.end(), {uint32_t(address), uint32_t(address >> 32)});
    }
  }
  const size_t address_words = words.size();
  for_each_piece(launch, [&](const std::array<uint32_t, 3>& groups,
                             std::span<const uint32_t> params) {
    words.resize(address_words);
    words.insert(words.end(), params.begin(), params.end());
    if (!words.empty())
      context.api.CmdPushConstants(commands.handle, *pipeline.layout, VK_SHADER_STAGE_COMPUTE_BIT,
                                   0, uint32_t(4 * words.size()), words.data());
    context.api.CmdDispatch(commands.handle, groups[0], groups[1], groups[2]);
  });
}

}  // namespace

size_t record_launches(const std::shared_ptr<Context>& context, CommandBuffer& commands,
                       Launches launches, Timing timing) {
  const VulkanApi& api = context->api;
  commands.resources.assign(launches.begin(), launches.end());
  if (!context->capabilities.target.device_addresses)
    make_descriptor_pool(context, commands, launches);
  const bool timed = timing == Timing::each_launch && context->capabilities.timestamp_bits > 0;
  const auto stamp = [&] {
    if (timed)
      api.CmdWriteTimestamp(commands.handle, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT,
                            *commands.timestamps, commands.timestamp_count++);
  };
  if (timed) {
    const VkQueryPoolCreateInfo info{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                     .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                     .queryCount = uint32_t(launches.size() + 1)};
    commands.timestamps = {context, api.CreateQueryPool, api.DestroyQueryPool, info,
                           "make timestamps"};
    api.CmdResetQueryPool(commands.handle, *commands.timestamps, 0, info.queryCount);
  }
  stamp();

  size_t barriers = 0;
  std::vector<const Binding*> since_barrier;
  for (const auto& launch : launches) {
    const auto waits_for = [&](const Binding* earlier) {
      // Launches that overlap in time have no times of their own.
      return timed || std::ranges::any_of(launch->bindings, [&](const Binding& binding) {
               return depend(*earlier, binding);
             });
    };
    if (std::ranges::any_of(since_barrier, waits_for)) {
      commands.queue->barrier(commands.handle);
      since_barrier.clear();
      ++barriers;
    }
    dispatch(*context, commands, *launch);
    stamp();
    for (const Binding& binding : launch->bindings) since_barrier.push_back(&binding);
  }
  return barriers;
}

}  // namespace heddle::detail
