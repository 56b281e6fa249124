#include "search.hpp"

#include <algorithm>
#include <cmath>

namespace heddle::detail::inline tuning {
namespace {

/// Many settings are tied, as a tile's size is to its warps', and can move only together.
constexpr double kPenaltyForTwoMoves = 1.25;
constexpr double kHopeless = 2;

std::vector<uint32_t> steps_from(uint32_t value) {
  if (value == 0) return {1};
  if (value == 1) return {2, 0};
  std::vector<uint32_t> steps = {2 * value, value / 2};
  // Small ones may be counts, such as of stages.
  if (value <= 4) steps.push_back(value == 3 ? 4 : 3);
  if (value == 3) steps.push_back(2);
  return steps;
}

}  // namespace

std::vector<Schedule> neighbours_of(const Schedule& schedule) {
  std::vector<Schedule> all;
  for (size_t i = 0; i < schedule.settings.size(); ++i) {
    for (const uint32_t value : steps_from(schedule.settings[i].second))
      all.emplace_back(schedule).settings[i].second = value;
  }
  return all;
}

Search::Search(const std::vector<Schedule>& seeds) : least_cost_(HUGE_VAL) {
  for (const Schedule& seed : seeds) waiting_.emplace(0, seed);
}

std::vector<Schedule> Search::next(size_t count) {
  std::vector<Schedule> chosen;
  while (chosen.size() < count && !waiting_.empty() &&
         waiting_.begin()->first <= kHopeless * least_cost_) {
    Schedule schedule = std::move(waiting_.extract(waiting_.begin()).mapped());
    if (given_.insert(to_string(schedule)).second) chosen.push_back(std::move(schedule));
  }
  return chosen;
}

void Search::report(const Schedule& schedule, double cost) {
  least_cost_ = std::min(least_cost_, cost);
  if (cost > kHopeless * least_cost_) return;
  for (const Schedule& near : neighbours_of(schedule)) {
    waiting_.emplace(cost, near);
    if (cost > least_cost_) continue;
    for (const Schedule& far : neighbours_of(near))
      waiting_.emplace(kPenaltyForTwoMoves * cost, far);
  }
}

}  // namespace heddle::detail::inline tuning
