#include "tune/arena.hpp"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "carried.hpp"
#include "heddle/graph/detail/tuning.hpp"
#include "heddle/ir/detail/fail.hpp"

namespace heddle::detail {
namespace {

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

Arena::Arena(Device device, TuningProblem problem)
    : device_(std::move(device)), problem_(std::move(problem)) {
  for (size_t i = 0; i < problem_.outputs.size(); ++i) {
    operands_.emplace(problem_.op->outputs[i],
                      outputs_.emplace_back(device_, problem_.outputs[i], false).tensor());
  }
  for (const auto& [name, host] : problem_.inputs) {
    if (!operands_.contains(name)) operands_.emplace(name, Tensor::upload(device_, host));
  }
}

Arena::Entrant Arena::enter(const Schedule& schedule) const {
  const Commands commands =
      launches_of(device_, *problem_.op, problem_.call, schedule, operands_, problem_.sizes);
  return {schedule, commands, device_.record(commands, Timing::each_launch)};
}

std::string Arena::check(const Entrant& entrant) const {
  const std::vector<std::string>& names = problem_.op->outputs;
  std::vector<HostTensor> first_run;
  for (const std::byte poison : kPoisons) {
    for (size_t i = 0; i < names.size(); ++i) {
      const auto in_place = problem_.inputs.find(names[i]);
      outputs_[i].fill(poison, in_place == problem_.inputs.end() ? nullptr : &in_place->second);
    }
    device_.submit(entrant.commands).wait();
    for (size_t i = 0; i < names.size(); ++i) {
      if (const std::string stray = outputs_[i].find_stray_write(poison); !stray.empty())
        return fmt::format("it wrote outside '{}', at {}", names[i], stray);
      const HostTensor actual = outputs_[i].tensor().download(device_);
      const bool is_first = i == first_run.size();
      const Comparison result = is_first ? compare_carried(actual, problem_.expected[i])
                                         : compare(actual, {{}, first_run[i]});
      if (!result.passed()) {
        return fmt::format("'{}' differs from {}, at {}", names[i],
                           is_first ? "the reference" : "its first run", result.first_mismatch);
      }
      if (is_first) first_run.push_back(actual);
    }
  }
  return {};
}

double Arena::time_ms(const Entrant& entrant) const {
  using Clock = std::chrono::steady_clock;
  std::vector<double> times;
  for (const auto end = Clock::now() + std::chrono::milliseconds(10);
       times.empty() || Clock::now() < end;) {
    const auto start = Clock::now();
    const std::vector<double> each = device_.submit(entrant.timed).launch_ms();
    const double on_device = std::reduce(each.begin(), each.end());
    times.push_back(on_device > 0
                        ? on_device
                        : std::chrono::duration<double, std::milli>(Clock::now() - start).count());
  }
  return median(times);
}

double Arena::ratio(const Entrant& challenger, const Entrant& holder, size_t rounds) const {
  constexpr double kBeyondNoise = 3;
  std::vector<double> ratios;
  while (ratios.size() < rounds && (ratios.empty() || std::ranges::min(ratios) < kBeyondNoise)) {
    const double challenger_ms = time_ms(challenger);
    ratios.push_back(challenger_ms / time_ms(holder));
  }
  return median(ratios);
}

}  // namespace heddle::detail
