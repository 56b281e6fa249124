// Which schedules to try, and in what order. It knows nothing of what their settings mean.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "heddle/tuning/detail/neighbours.hpp"

namespace heddle::detail::inline tuning {

/// Best first: after the seeds come the neighbours of whatever has been fastest.
class Search {
 public:
  explicit Search(const std::vector<Schedule>& seeds);

  /// Up to `count` that have not been given before. None once only hopeless ones are left.
  std::vector<Schedule> next(size_t count);
  /// Costs may have any unit. A schedule with no cost leads nowhere.
  void report(const Schedule& schedule, double cost);

 private:
  std::multimap<double, Schedule> waiting_;  ///< By the cost that each is hoped to beat.
  std::set<std::string> given_;
  double least_cost_;
};

}  // namespace heddle::detail::inline tuning
