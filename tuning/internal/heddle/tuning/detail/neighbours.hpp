#pragma once

#include <vector>

#include "heddle/registry/op.hpp"

namespace heddle::detail::inline tuning {

/// The schedules with one setting moved a step. An op may refuse any of them.
std::vector<Schedule> neighbours_of(const Schedule& schedule);

}  // namespace heddle::detail::inline tuning
