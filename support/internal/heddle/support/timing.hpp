#pragma once

#include <cstddef>
#include <functional>
#include <vector>

namespace heddle::detail::inline support {

/// On a clock that never goes back, and that a forked process shares.
double seconds_now();
/// How long `work` takes by that clock.
double elapsed_ms(const std::function<void()>& work);

struct Measurements {
  double median = 0, least = 0, most = 0;
  size_t count = 0;
};

/// Calls `measure` at least `fewest` times, and until `seconds` have passed.
Measurements repeat(const std::function<double()>& measure, size_t fewest, double seconds = 0);
double median(std::vector<double> values);

}  // namespace heddle::detail::inline support
