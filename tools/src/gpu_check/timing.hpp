#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include "heddle/runtime/device.hpp"

namespace heddle::tools {

using Clock = std::chrono::steady_clock;

inline double seconds_until(Clock::time_point time) {
  return std::chrono::duration<double>(time - Clock::now()).count();
}
inline Clock::time_point seconds_from_now(double seconds) {
  return Clock::now() +
         std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

struct Contender {
  /// Puts `calls` calls in the device's queue, and does not wait.
  std::function<void()> enqueue;
  size_t calls = 1;
};

/// Milliseconds a call.
struct Times {
  double median = 0, fastest = 0, slowest = 0;
};

/// A round queues calls for `round_ms`, which hides the cost of starting and waiting.
struct Effort {
  size_t rounds;
  double round_ms;
  bool checks_again = false;  ///< What the timed calls give, too.
};

/// A call that takes so long is timed once.
inline constexpr double kSlowCallMs = 250;
/// For going round all copies of the weights.
inline constexpr double kLongestRoundMs = 100;

/// Until all that was submitted has ended. It fails if the device is lost.
void wait_for(const Device& device);
/// Milliseconds, by the host's clock.
double time_batches(const Device& device, const Contender& contender, size_t batches);
/// After a warm-up.
Times time_calls(const Device& device, const Contender& contender, const Effort& effort);

/// Bytes read plus bytes written a second, by a kernel or by CUDA's own copy, whichever is faster.
double copy_bandwidth(const Device& device, uint64_t bytes, const Effort& effort);

}  // namespace heddle::tools
