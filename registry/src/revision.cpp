#include "heddle/registry/detail/revision.hpp"

namespace heddle::detail::inline registry {
namespace {

struct RevisedSchedules {
  decltype(OpEntry::schedules) schedules;
  std::string revision;

  std::vector<Schedule> operator()(const OpCall& call, const Target& target) const {
    return schedules(call, target);
  }
};

}  // namespace

void set_revision(OpEntry& op, const std::string& revision) {
  if (op.schedules) op.schedules = RevisedSchedules{op.schedules, revision};
}

std::string revision_of(const OpEntry& op) {
  const auto* revised = op.schedules.target<RevisedSchedules>();
  return revised == nullptr ? "" : revised->revision;
}

}  // namespace heddle::detail::inline registry
