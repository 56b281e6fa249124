#include <fmt/format.h>

#include <ctime>

#include "execution.hpp"
#include "heddle/support/timing.hpp"

namespace heddle::tools {
namespace {

using detail::median;

constexpr size_t kFewestRuns = 5;

/// Wall times from recording to completion, one call a submit.
detail::Measurements time_calls(const Execution& execution, size_t fewest, double seconds) {
  Progress progress;
  size_t runs = 0;
  const auto once = [&] {
    const double ms = detail::elapsed_ms([&] { execution.run(); });
    ++runs;
    if (ms > 100) progress.show(fmt::format("timing: {} runs", runs));
    return ms;
  };
  return detail::repeat(once, fewest, seconds);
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
  execution.run();
  const int status = execution.check();
  if (status == kCheckFailed) {
    execution.print(options.json);
    return status;
  }

  time_calls(execution, 1, options.seconds / 5);
  const double start = detail::seconds_now();
  const std::clock_t cpu_start = std::clock();
  const detail::Measurements ms = time_calls(execution, kFewestRuns, options.seconds);
  // On a software device this shows how many cores the dispatches really had.
  const double cpu_over_wall =
      double(std::clock() - cpu_start) / CLOCKS_PER_SEC / (detail::seconds_now() - start);

  execution.document.update({{"median_ms", ms.median},
                             {"min_ms", ms.least},
                             {"runs", ms.count},
                             {"cpu_over_wall", cpu_over_wall}});
  execution.lines.push_back(
      {"  time", fmt::format("{:.4g} ms, the median of {} runs (fastest {:.4g}, CPU/wall {:.1f})",
                             ms.median, ms.count, ms.least, cpu_over_wall)});
  report_kernels(execution);
  execution.print(options.json);
  return status;
}

}  // namespace heddle::tools
