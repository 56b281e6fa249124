#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "vulkan/pipeline.hpp"
#include "vulkan/submit_cutter.hpp"

namespace heddle::detail::inline runtime {

/// Launches with their descriptors made and their barriers placed, so that recording them takes
/// only `vkCmd` calls. It holds all that they use.
class Dispatches {
 public:
  /// A barrier stands only before a launch that depends on another, unless they are to be timed.
  /// With no `cutter`, they all go in one command buffer.
  Dispatches(std::shared_ptr<Context> context, Launches launches, Timing timing,
             std::optional<SubmitCutter> cutter = {});

  size_t barriers() const;
  /// With `timestamps`, it writes one before the first launch and one after each. Where
  /// the work was cut, it goes on in the command buffer that `next_submit` gives.
  void record(VkCommandBuffer commands, VkQueryPool timestamps = VK_NULL_HANDLE,
              const std::function<VkCommandBuffer()>& next_submit = {}) const;

 private:
  struct Piece {
    SubmitCutter::Slice slice;
    std::vector<uint32_t> push_constants;
  };
  struct Step {
    std::shared_ptr<const Launch> launch;
    bool follows_barrier = false;
    VkDescriptorSet descriptors = VK_NULL_HANDLE;
    std::vector<Piece> pieces;
  };

  static std::vector<Piece> pieces_of(const Launch& launch, std::optional<SubmitCutter>& cutter);
  void make_descriptor_pool(Launches launches);
  /// Null where buffers go by address, or there are none.
  VkDescriptorSet make_descriptors(const Launch& launch) const;
  void record(VkCommandBuffer commands, const Step& step, const Piece& piece) const;

  std::shared_ptr<Context> context_;
  Unique<VkDescriptorPool> pool_;
  std::vector<Step> steps_;
};

}  // namespace heddle::detail::inline runtime
