#include "tune/arena.hpp"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "heddle/graph/detail/tuning.hpp"
#include "heddle/ir/detail/fail.hpp"

namespace heddle::detail::inline conformance {
namespace {

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

Arena::Arena(Device device, TuningProblem problem)
    : device_(std::move(device)), problem_(std::move(problem)) {
  for (size_t i = 0; i < problem_.outputs.size(); ++i) {
    const std::string& name = problem_.op->outputs[i];
    outputs_.try_emplace(name, device_, problem_.outputs[i].type, false);
    operands_.emplace(name, outputs_.at(name).tensor());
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
  const auto judge = [&](size_t output, const HostTensor& actual) {
    const Comparison result = problem_.outputs[output].compare(actual);
    return result.passed() ? ""
                           : fmt::format("'{}' differs from the reference, at {}", names[output],
                                         result.first_mismatch);
  };
  return run_into_poisons(device_, entrant.commands, outputs_, problem_.inputs, names, judge);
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

}  // namespace heddle::detail::inline conformance
