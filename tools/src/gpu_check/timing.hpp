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

/// After a warm-up the contenders take turns, for five rounds or until the deadline. A round queues
/// enough calls to hide the cost of starting and waiting.
std::vector<Times> race(const Device& device, const std::vector<Contender>& contenders,
                        Clock::time_point deadline);

/// Bytes read plus bytes written a second, by a kernel or by CUDA's own copy, whichever is faster.
double copy_bandwidth(const Device& device, uint64_t bytes, Clock::time_point deadline);

}  // namespace heddle::tools
