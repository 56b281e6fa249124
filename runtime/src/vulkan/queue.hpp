#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>

#include "backend.hpp"
#include "heddle/runtime/vulkan.hpp"
#include "vulkan/context.hpp"

namespace heddle::detail::inline runtime {

class Queue;

/// Recorded commands, with all that must live while they can run.
struct CommandBuffer final : Recorded {
  ~CommandBuffer() override;
  /// Ends the last of `handles`, if there is one, and begins another. Only `Queue::record`'s `fill`
  /// may call it.
  VkCommandBuffer begin_next();

  std::vector<VkCommandBuffer> handles;  ///< Each is submitted apart, in order.
  std::shared_ptr<Queue> queue;
  std::vector<std::shared_ptr<const void>> resources;
  Unique<VkQueryPool> timestamps;
  uint32_t timestamp_count = 0;
};

/// The device's one queue. All work goes through it in order, transfers too.
class Queue : public std::enable_shared_from_this<Queue> {
 public:
  Queue(std::shared_ptr<Context> context, VulkanQueue queue);

  /// What `fill` records comes after all earlier submits.
  std::shared_ptr<CommandBuffer> record(const std::function<void(CommandBuffer&)>& fill);
  std::shared_ptr<Completion> submit(std::shared_ptr<CommandBuffer> commands);
  /// Waits for all earlier submits, and lets go of what they used.
  void finish();
  /// Waits for everything, and lets go of it. Work in flight holds the queue, so this must be
  /// called before the last handle to the device goes.
  void drain() noexcept;

 private:
  friend struct CommandBuffer;
  class Submission;

  /// Makes later commands wait for earlier ones, and see what they wrote.
  void barrier(VkCommandBuffer commands) const;
  /// False too if the driver cannot tell.
  bool is_signalled(VkFence fence) const;
  void retire_finished();
  /// The fence follows the last of the command buffers. After a failure, none of them is in flight.
  VkResult submit_each(const CommandBuffer& commands, VkFence fence);
  /// Puts one with an unsignalled fence at the front of `finished_`.
  void ready_submission(bool is_timed);

  std::shared_ptr<Context> context_;
  VulkanQueue queue_;
  std::mutex pool_mutex_;
  Unique<VkCommandPool> pool_;
  std::mutex queue_mutex_;
  std::list<std::shared_ptr<Submission>> in_flight_;
  /// Kept to be used again, so that a submit allocates nothing.
  std::list<std::shared_ptr<Submission>> finished_;
};

}  // namespace heddle::detail::inline runtime
