#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <ctime>

#include "execution.hpp"

namespace heddle::tools {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kFewestRuns = 5;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

/// Wall times from recording to completion, one call a submit.
std::vector<double> time_calls(const Execution& execution, double budget_ms, size_t fewest) {
  Progress progress;
  std::vector<double> times;
  for (const auto begin = Clock::now();
       times.size() < fewest || milliseconds_since(begin) < budget_ms;) {
    const auto start = Clock::now();
    execution.device.submit(execution.commands).wait();
    times.push_back(milliseconds_since(start));
    if (times.back() > 100) progress.show(fmt::format("timing: {} runs", times.size()));
  }
  return times;
}

void report_kernels(Execution& execution) {
  const Commands& commands = execution.commands;
  const Recording timed = execution.device.record(commands, Timing::each_launch);
  std::vector<std::vector<double>> times(commands.size());
  for (size_t run = 0; run < kFewestRuns; ++run) {
    const std::vector<double> each = execution.device.submit(timed).launch_ms();
    for (size_t i = 0; i < each.size(); ++i) times[i].push_back(each[i]);
  }
  Json& kernels = execution.document["kernels"] = Json::array();
  for (size_t i = 0; i < times.size() && !times[i].empty(); ++i) {
    const std::string& name = commands.kernel(i).program().name;
    kernels.push_back({{"name", name}, {"median_ms", median(times[i])}});
    execution.lines.push_back(
        {"", fmt::format("{:.4g} ms on the device in {}", median(times[i]), name)});
  }
}

}  // namespace

int bench_command(const Options& options) {
  const std::unique_ptr<Execution> owned = execute(options);
  Execution& execution = *owned;
  execution.device.submit(execution.commands).wait();
  const int status = execution.check();
  if (status == kCheckFailed) {
    execution.print(options.json);
    return status;
  }

  time_calls(execution, 200 * options.seconds, 1);
  const auto start = Clock::now();
  const std::clock_t cpu_start = std::clock();
  const std::vector<double> times = time_calls(execution, 1000 * options.seconds, kFewestRuns);
  // On a software device this shows how many cores the dispatches really had.
  const double cpu_over_wall =
      1000.0 * double(std::clock() - cpu_start) / CLOCKS_PER_SEC / milliseconds_since(start);

  const double fastest = std::ranges::min(times);
  execution.document.update({{"median_ms", median(times)},
                             {"min_ms", fastest},
                             {"runs", times.size()},
                             {"cpu_over_wall", cpu_over_wall}});
  execution.lines.push_back(
      {"  time", fmt::format("{:.4g} ms, the median of {} runs (fastest {:.4g}, CPU/wall {:.1f})",
                             median(times), times.size(), fastest, cpu_over_wall)});
  report_kernels(execution);
  execution.print(options.json);
  return status;
}

}  // namespace heddle::tools
