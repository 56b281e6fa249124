#include <algorithm>
#include <array>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"
#include "operands.hpp"
#include "size_classes.hpp"

namespace heddle {

std::vector<Schedule> candidate_schedules(const OpEntry& op, const OpCall& call,
                                          const Target& target) {
  if (!op.schedules) return {Schedule{}};
  std::vector<Schedule> distinct;
  for (const Schedule& schedule : op.schedules(call, target)) {
    if (std::ranges::count(distinct, schedule) == 0) distinct.push_back(schedule);
  }
  if (distinct.empty())
    detail::fail(ErrorKind::unsupported, "{} has no schedule that fits {}", op.id, target.name);
  return distinct;
}

Schedule detail::choose_schedule(const OpEntry& op, const OpCall& call, const Target& target,
                                 const std::optional<Schedule>& wanted) {
  const std::vector<Schedule> candidates = candidate_schedules(op, call, target);
  if (!wanted) return candidates[0];
  const auto same_kind = std::ranges::find(candidates, wanted->kind, &Schedule::kind);
  if (same_kind == candidates.end()) {
    std::vector<std::string> all;
    for (const Schedule& candidate : candidates) all.push_back(to_string(candidate));
    reject("{} has no schedule of the kind '{}' here. Its candidates are:\n  {}", op.id,
           wanted->kind, join(all, "\n  "));
  }
  Schedule chosen = *same_kind;
  for (const auto& setting : wanted->settings) {
    const auto found = std::ranges::find(chosen.settings, setting.first,
                                         [](const auto& known) { return known.first; });
    if (found == chosen.settings.end())
      reject("{} has no schedule setting '{}'. A whole schedule is {}", op.id, setting.first,
             to_string(*same_kind));
    found->second = setting.second;
  }
  return chosen;
}

std::vector<Program> build_programs(const OpEntry& op, const OpCall& call, const Target& target,
                                    const std::optional<Schedule>& schedule) {
  return detail::build(op, call, target, detail::choose_schedule(op, call, target, schedule), {});
}

int64_t detail::size_class(const Dim& dim, const Named<int64_t>& sizes) {
  const int64_t size = sizes.contains(dim.name) ? sizes.at(dim.name) : dim.bound;
  return *std::find_if(kSizeClasses.begin(), kSizeClasses.end() - 1,
                       [&](int64_t limit) { return size <= limit; });
}

OpCall plan_for(OpCall call, const Named<int64_t>& sizes) {
  const auto plan = [&](Shape& shape) {
    for (Dim& dim : shape) {
      if (dim.is_named()) dim.size = detail::size_class(dim, sizes);
    }
  };
  for (auto& input : call.inputs) plan(input.second.shape);
  for (TensorType& output : call.outputs) plan(output.shape);
  for (auto& [name, dim] : call.attributes.dims) dim.size = detail::size_class(dim, sizes);
  return call;
}

}  // namespace heddle
