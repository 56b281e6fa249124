#include "vulkan/dispatches.hpp"

#include <algorithm>
#include <map>

#include "vulkan/allocator.hpp"

namespace heddle::detail::inline runtime {
namespace {

const Pipeline& pipeline_of(const Launch& launch) {
  return static_cast<const Pipeline&>(Internals::of(launch.kernel));
}

const VulkanAllocation& allocation_of(const Binding& binding) {
  return static_cast<const VulkanAllocation&>(*binding.allocation);
}

/// The whole words that a kernel is given through a binding.
Extent extent_of(const Binding& binding) {
  // A descriptor cannot be empty, and an empty view may lie at the start of the next allocation.
  if (binding.misalignment + binding.size == 0) return {binding.allocation.get(), 0, 4};
  return {binding.allocation.get(), binding.offset - binding.misalignment,
          (binding.misalignment + binding.size + 3) / 4 * 4};
}

/// Some bytes of the device's memory, as ranges that do not meet.
class ByteRanges {
 public:
  bool meets(const Extent& extent) const {
    const auto next = ends_.upper_bound(address_of(extent));
    return next != ends_.end() && next->second < end_of(extent);
  }

  void add(const Extent& extent) {
    Address start = address_of(extent), end = end_of(extent);
    for (auto next = ends_.upper_bound(start); next != ends_.end() && next->second < end;
         next = ends_.erase(next)) {
      start = std::min(start, next->second);
      end = std::max(end, next->first);
    }
    ends_.emplace(end, start);
  }

 private:
  static Address end_of(const Extent& extent) {
    return address_of({extent.allocation, extent.offset + extent.size, 0});
  }

  std::map<Address, Address> ends_;  ///< Each one's end and start.
};

double work_of(const Launch& launch, const std::array<uint32_t, 3>& groups,
               std::span<const uint32_t> params) {
  uint64_t largest = 0;
  for (const Binding& binding : launch.bindings) largest = std::max(largest, binding.size);
  const Pipeline& pipeline = pipeline_of(launch);
  return pipeline.work.of_workgroup(pipeline.legal.program, params, groups, largest);
}

void record_barrier(const VulkanApi& api, VkCommandBuffer commands) {
  const VkMemoryBarrier memory{
      .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
      .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
      .dstAccessMask = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_SHADER_READ_BIT};
  api.CmdPipelineBarrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                         VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, 0, 1, &memory, 0, nullptr, 0,
                         nullptr);
}

}  // namespace

Dispatches::Dispatches(std::shared_ptr<Context> context, Launches launches, Timing timing,
                       std::optional<SubmitCutter> cutter)
    : context_(std::move(context)) {
  if (!context_->capabilities.target.device_addresses) make_descriptor_pool(launches);
  steps_.reserve(launches.size());
  ByteRanges used, written;  // Since the last barrier.
  for (const auto& launch : launches) {
    // Launches that overlap in time have no times of their own.
    const bool waits = (timing == Timing::each_launch && !steps_.empty()) ||
                       std::ranges::any_of(launch->bindings, [&](const Binding& binding) {
                         return (binding.written ? used : written).meets(extent_of(binding));
                       });
    if (waits) used = written = {};
    for (const Binding& binding : launch->bindings) {
      used.add(extent_of(binding));
      if (binding.written) written.add(extent_of(binding));
    }
    steps_.push_back({launch, waits, make_descriptors(*launch), pieces_of(*launch, cutter)});
  }
}

size_t Dispatches::barriers() const {
  return size_t(std::ranges::count(steps_, true, &Step::follows_barrier));
}

std::vector<Dispatches::Piece> Dispatches::pieces_of(const Launch& launch,
                                                     std::optional<SubmitCutter>& cutter) {
  std::vector<uint32_t> addresses;
  if (*pipeline_of(launch).set_layout == VK_NULL_HANDLE) {
    for (const Binding& binding : launch.bindings) {
      const uint64_t address =
          allocation_of(binding).address + binding.offset - binding.misalignment;
      addresses.insert(addresses.end(), {uint32_t(address), uint32_t(address >> 32)});
    }
  }
  std::vector<Piece> pieces;
  for_each_piece(launch, [&](const std::array<uint32_t, 3>& groups,
                             std::span<const uint32_t> params) {
    std::vector<uint32_t> words = addresses;
    words.insert(words.end(), params.begin(), params.end());
    if (!cutter) return pieces.push_back({{{}, groups}, words});
    for (const SubmitCutter::Slice& slice : cutter->cut(groups, work_of(launch, groups, params)))
      pieces.push_back({slice, words});
  });
  return pieces;
}

void Dispatches::make_descriptor_pool(Launches launches) {
  VkDescriptorPoolSize size{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 0};
  for (const auto& launch : launches)
    size.descriptorCount += uint32_t(pipeline_of(*launch).legal.ranges.size());
  if (size.descriptorCount == 0) return;
  const VkDescriptorPoolCreateInfo info{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                        .maxSets = uint32_t(launches.size()),
                                        .poolSizeCount = 1,
                                        .pPoolSizes = &size};
  pool_ = {context_, context_->api.CreateDescriptorPool, context_->api.DestroyDescriptorPool, info,
           "make descriptors"};
}

VkDescriptorSet Dispatches::make_descriptors(const Launch& launch) const {
  const Pipeline& pipeline = pipeline_of(launch);
  if (*pipeline.set_layout == VK_NULL_HANDLE) return VK_NULL_HANDLE;
  const VkDescriptorSetAllocateInfo allocate{
      .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
      .descriptorPool = *pool_,
      .descriptorSetCount = 1,
      .pSetLayouts = &*pipeline.set_layout};
  VkDescriptorSet set = VK_NULL_HANDLE;
  context_->check(context_->api.AllocateDescriptorSets(context_->device, &allocate, &set),
                  "make descriptors");
  std::vector<VkDescriptorBufferInfo> ranges;
  for (const BoundRange& range : pipeline.legal.ranges) {
    const Binding binding = part_of(launch, range);
    const VulkanAllocation& allocation = allocation_of(binding);
    const Extent extent = extent_of(binding);
    ranges.push_back({allocation.buffer, allocation.start + extent.offset, extent.size});
  }
  const VkWriteDescriptorSet write{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                   .dstSet = set,
                                   .descriptorCount = uint32_t(ranges.size()),
                                   .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                   .pBufferInfo = ranges.data()};
  context_->api.UpdateDescriptorSets(context_->device, 1, &write, 0, nullptr);
  return set;
}

void Dispatches::record(VkCommandBuffer commands, VkQueryPool timestamps,
                        const std::function<VkCommandBuffer()>& next_submit) const {
  const VulkanApi& api = context_->api;
  uint32_t stamps = 0;
  const auto stamp = [&] {
    if (timestamps != VK_NULL_HANDLE)
      api.CmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps, stamps++);
  };
  stamp();
  for (const Step& step : steps_) {
    for (const Piece& piece : step.pieces) {
      if (piece.slice.starts_submit) commands = next_submit();
      // A barrier orders earlier submits too. A launch's pieces need none between them, but the
      // validation layers cannot tell.
      if (step.follows_barrier || &piece != step.pieces.data()) record_barrier(api, commands);
      record(commands, step, piece);
    }
    stamp();
  }
}

void Dispatches::record(VkCommandBuffer commands, const Step& step, const Piece& piece) const {
  const VulkanApi& api = context_->api;
  const Pipeline& pipeline = pipeline_of(*step.launch);
  const bool is_labelled = context_->instance->has_debug_utils();
  const VkDebugUtilsLabelEXT label{VK_STRUCTURE_TYPE_DEBUG_UTILS_LABEL_EXT, nullptr,
                                   pipeline.label.c_str()};
  if (is_labelled) api.CmdBeginDebugUtilsLabelEXT(commands, &label);
  api.CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, *pipeline.handle);
  if (step.descriptors != VK_NULL_HANDLE)
    api.CmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, *pipeline.layout, 0, 1,
                              &step.descriptors, 0, nullptr);
  const auto& [slice, words] = piece;
  if (!words.empty())
    api.CmdPushConstants(commands, *pipeline.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                         uint32_t(4 * words.size()), words.data());
  const auto [x, y, z] = slice.groups;
  if (slice.first == std::array<uint32_t, 3>{}) {
    api.CmdDispatch(commands, x, y, z);
  } else {
    api.CmdDispatchBase(commands, slice.first[0], slice.first[1], slice.first[2], x, y, z);
  }
  if (is_labelled) api.CmdEndDebugUtilsLabelEXT(commands);
}

}  // namespace heddle::detail::inline runtime
