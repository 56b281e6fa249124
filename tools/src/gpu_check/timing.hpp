#pragma once

#include <functional>

#include "heddle/runtime/device.hpp"
#include "heddle/support/timing.hpp"

namespace heddle::tools {

struct Contender {
  /// Puts `calls` calls in the device's queue, and does not wait.
  std::function<void()> enqueue;
  size_t calls = 1;
};

/// Each sample queues calls for `sample_ms`, which hides the cost of starting and waiting.
struct Effort {
  size_t samples;
  double sample_ms;
  bool checks_again = false;  ///< What the timed calls give, too.
};

/// Until all that was submitted has ended. It fails if the device is lost.
void wait_for(const Device& device);
/// Milliseconds, by the host's clock.
double time_batches(const Device& device, const Contender& contender, size_t batches);
/// Milliseconds a call, after a warm-up.
detail::Measurements time_calls(const Device& device, const Contender& contender,
                                const Effort& effort);

/// Bytes read plus bytes written a second, by a kernel or by CUDA's own copy, whichever is faster.
double copy_bandwidth(const Device& device, uint64_t bytes, const Effort& effort);

}  // namespace heddle::tools
