#include "arena.hpp"

#include <algorithm>
#include <numeric>

#include "heddle/conformance/detail/poison.hpp"
#include "heddle/graph/detail/tuning.hpp"
#include "heddle/support/timing.hpp"

namespace heddle::detail::inline tuning {

Arena::Arena(Device device, TuningProblem problem)
    : device_(std::move(device)), problem_(std::move(problem)) {
  for (const Expectation& output : problem_.outputs)
    outputs_.emplace(output.name, guarded_tensor(device_, output.type));
  operands_ = outputs_;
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
  const auto submit = [&] { device_.submit(entrant.commands).wait(); };
  return run_into_poisons(device_, submit, outputs_, problem_.inputs, problem_.outputs).failure;
}

double Arena::time_ms(const Entrant& entrant) const {
  const auto once = [&] {
    std::vector<double> each;
    const double on_host = elapsed_ms([&] { each = device_.submit(entrant.timed).launch_ms(); });
    const double on_device = std::reduce(each.begin(), each.end());
    return on_device > 0 ? on_device : on_host;
  };
  return repeat(once, 1, 0.01).median;
}

double Arena::ratio(const Entrant& challenger, const Entrant& holder, size_t turns) const {
  constexpr double kBeyondNoise = 3;
  std::vector<double> ratios;
  while (ratios.size() < turns && (ratios.empty() || std::ranges::min(ratios) < kBeyondNoise)) {
    const double challenger_ms = time_ms(challenger);
    ratios.push_back(challenger_ms / time_ms(holder));
  }
  return median(ratios);
}

}  // namespace heddle::detail::inline tuning
