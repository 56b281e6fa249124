#include "vulkan/queue.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

namespace heddle::detail::inline runtime {
namespace {

constexpr std::string_view kRecording = "record commands";

/// A wait can run out of memory, and what the device still uses must not be freed then.
VkResult wait_stubbornly(const std::function<VkResult()>& wait) {
  for (int tries = 1;; ++tries) {
    const VkResult result = wait();
    if (result == VK_SUCCESS || result == VK_ERROR_DEVICE_LOST || tries == 100) return result;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace

class Queue::Submission final : public Completion {
 public:
  explicit Submission(std::shared_ptr<Queue> queue)
      : fence(queue->context_, queue->context_->api.CreateFence, queue->context_->api.DestroyFence,
              VkFenceCreateInfo{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO}, "make a fence"),
        queue_(std::move(queue)) {}

  void wait() override {
    Context& context = *queue_->context_;
    // Short work ends sooner than a sleeping thread wakes. On a software device, a core that has
    // gone idle may not be given to the driver's threads at all.
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(2);
    while (!queue_->is_signalled(*fence) && std::chrono::steady_clock::now() < deadline)
      std::this_thread::yield();
    context.check(context.api.WaitForFences(context.device, 1, &*fence, VK_TRUE, UINT64_MAX),
                  "finish a submit");
    queue_->retire_finished();
    context.check_alive("finish a submit");
    context.instance->check_messages();
  }

  std::vector<double> launch_ms() override {
    if (!timed) return {};
    Context& context = *queue_->context_;
    std::vector<uint64_t> ticks(timed->timestamp_count);
    context.check(context.api.GetQueryPoolResults(
                      context.device, *timed->timestamps, 0, timed->timestamp_count,
                      ticks.size() * sizeof(uint64_t), ticks.data(), sizeof(uint64_t),
                      VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
                  "read timestamps");
    const uint64_t valid = ~uint64_t{0} >> (64 - context.capabilities.timestamp_bits);
    std::vector<double> times;
    for (size_t i = 1; i < ticks.size(); ++i)
      times.push_back(double((ticks[i] - ticks[i - 1]) & valid) *
                      context.capabilities.timestamp_ms);
    return times;
  }

  Unique<VkFence> fence;
  std::shared_ptr<CommandBuffer> commands;  ///< Dropped once it has run.
  std::shared_ptr<CommandBuffer> timed;

 private:
  std::shared_ptr<Queue> queue_;
};

CommandBuffer::~CommandBuffer() {
  if (handles.empty()) return;
  const std::scoped_lock lock(queue->pool_mutex_);
  for (VkCommandBuffer handle : handles)
    queue->context_->api.FreeCommandBuffers(queue->context_->device, *queue->pool_, 1, &handle);
}

VkCommandBuffer CommandBuffer::begin_next() {
  Context& context = *queue->context_;
  if (!handles.empty()) context.check(context.api.EndCommandBuffer(handles.back()), kRecording);
  const VkCommandBufferAllocateInfo allocate{
      .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
      .commandPool = *queue->pool_,
      .commandBufferCount = 1};
  VkCommandBuffer handle = VK_NULL_HANDLE;
  context.check(context.api.AllocateCommandBuffers(context.device, &allocate, &handle), kRecording);
  handles.push_back(handle);
  const VkCommandBufferBeginInfo begin{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                       .flags = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT};
  context.check(context.api.BeginCommandBuffer(handle, &begin), kRecording);
  return handle;
}

Queue::Queue(std::shared_ptr<Context> context, VulkanQueue queue)
    : context_(std::move(context)), queue_(std::move(queue)) {
  const VkCommandPoolCreateInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                     .queueFamilyIndex = queue_.family};
  pool_ = {context_, context_->api.CreateCommandPool, context_->api.DestroyCommandPool, info,
           "make a command pool"};
}

void Queue::barrier(VkCommandBuffer commands) const {
  constexpr VkPipelineStageFlags kStages =
      VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  const VkMemoryBarrier memory{
      .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
      .srcAccessMask = kWrites,
      .dstAccessMask = kWrites | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT};
  context_->api.CmdPipelineBarrier(commands, kStages, kStages, 0, 1, &memory, 0, nullptr, 0,
                                   nullptr);
}

std::shared_ptr<CommandBuffer> Queue::record(const std::function<void(CommandBuffer&)>& fill) {
  context_->check_alive(kRecording);
  auto commands = std::make_shared<CommandBuffer>();
  commands->queue = shared_from_this();
  const std::scoped_lock lock(pool_mutex_);
  barrier(commands->begin_next());
  fill(*commands);
  context_->check(context_->api.EndCommandBuffer(commands->handles.back()), kRecording);
  return commands;
}

VkResult Queue::submit_each(const CommandBuffer& commands, VkFence fence) {
  const VulkanApi& api = context_->api;
  // A call for each, since a driver may make one job of all that one call gives it.
  for (const VkCommandBuffer& handle : commands.handles) {
    const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                            .commandBufferCount = 1,
                            .pCommandBuffers = &handle};
    const bool is_last = &handle == &commands.handles.back();
    const VkResult result =
        api.QueueSubmit(queue_.queue, 1, &info, is_last ? fence : VK_NULL_HANDLE);
    if (result == VK_SUCCESS) continue;
    const bool has_begun = &handle != commands.handles.data();
    if (has_begun &&
        wait_stubbornly([&] { return api.QueueWaitIdle(queue_.queue); }) == VK_ERROR_DEVICE_LOST)
      return VK_ERROR_DEVICE_LOST;
    return result;
  }
  return VK_SUCCESS;
}

void Queue::ready_submission(bool is_timed) {
  const auto unused = std::ranges::find(finished_, 1, &std::shared_ptr<Submission>::use_count);
  if (is_timed || unused == finished_.end()) {
    finished_.push_front(std::make_shared<Submission>(shared_from_this()));
    return;
  }
  context_->check(context_->api.ResetFences(context_->device, 1, &*(*unused)->fence), "submit");
  finished_.splice(finished_.begin(), finished_, unused);
}

std::shared_ptr<Completion> Queue::submit(std::shared_ptr<CommandBuffer> commands) {
  retire_finished();
  context_->check_alive("submit");
  const std::scoped_lock lock(queue_mutex_);
  const bool is_timed = commands->timestamp_count > 0;
  ready_submission(is_timed);
  Submission& submission = *finished_.front();
  if (queue_.lock) queue_.lock();
  const VkResult result = submit_each(*commands, *submission.fence);
  if (queue_.unlock) queue_.unlock();
  context_->check(result, "submit");
  if (is_timed) submission.timed = commands;
  submission.commands = std::move(commands);
  in_flight_.splice(in_flight_.end(), finished_, finished_.begin());
  return in_flight_.back();
}

bool Queue::is_signalled(VkFence fence) const {
  const VkResult status = context_->api.GetFenceStatus(context_->device, fence);
  if (status == VK_ERROR_DEVICE_LOST) context_->lost = true;
  return status == VK_SUCCESS;
}

void Queue::retire_finished() {
  const std::scoped_lock lock(queue_mutex_);
  while (!in_flight_.empty() && is_signalled(*in_flight_.front()->fence)) {
    in_flight_.front()->commands.reset();
    // A timed one holds its buffers for as long as it lives.
    if (in_flight_.front()->timed) {
      in_flight_.pop_front();
      continue;
    }
    finished_.splice(finished_.begin(), in_flight_, in_flight_.begin());
    if (finished_.size() > kSpareCompletions) finished_.pop_back();
  }
}

void Queue::finish() {
  std::unique_lock lock(queue_mutex_);
  if (in_flight_.empty()) return;
  const std::shared_ptr<Submission> last = in_flight_.back();
  lock.unlock();
  last->wait();
}

void Queue::drain() noexcept {
  const std::scoped_lock lock(queue_mutex_);
  const auto wait = [&] {
    return context_->api.WaitForFences(context_->device, 1, &*in_flight_.back()->fence, VK_TRUE,
                                       UINT64_MAX);
  };
  if (!in_flight_.empty() && wait_stubbornly(wait) == VK_ERROR_DEVICE_LOST) context_->lost = true;
  in_flight_.clear();
  finished_.clear();
}

}  // namespace heddle::detail::inline runtime
