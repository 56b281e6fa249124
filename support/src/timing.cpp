#include "heddle/support/timing.hpp"

#include <algorithm>
#include <chrono>

namespace heddle::detail::inline support {

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double elapsed_ms(const std::function<void()>& work) {
  const double start = seconds_now();
  work();
  return 1000 * (seconds_now() - start);
}

Measurements repeat(const std::function<double()>& measure, size_t fewest, double seconds) {
  std::vector<double> all;
  for (const double end = seconds_now() + seconds; all.size() < fewest || seconds_now() < end;)
    all.push_back(measure());
  return {median(all), std::ranges::min(all), std::ranges::max(all), all.size()};
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace heddle::detail::inline support
