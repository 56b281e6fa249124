#include "export/shelf.hpp"

#include <algorithm>
#include <set>

namespace heddle::detail::inline graph {

void Shelf::add(Need need, Formula reserved) {
  reserved_.emplace(need.name, reserved);
  const auto later = std::ranges::upper_bound(needs_, need.first, {}, &Need::first);
  needs_.insert(later, std::move(need));
}

void Shelf::lay_out(ExportPlan& plan, const std::string& name, ExportPlan::Role role) {
  if (needs_.empty()) return;
  slots_ = Slots(needs_);
  // Even an empty need is bound to a word.
  std::vector<Formula> bytes(slots_.bytes.size(), plan.formulas->number(4));
  std::set<std::pair<size_t, uint32_t>> counted;
  for (const Need& need : needs_) {
    const size_t slot = slots_.slot_of.at(need.name);
    const Formula reserved = reserved_.at(need.name);
    if (counted.emplace(slot, reserved.id).second) bytes[slot] = larger(bytes[slot], reserved);
  }
  Formula end = plan.formulas->number(0);
  for (const Formula size : bytes) end = starts_.emplace_back(end) + rounded_up(size, kAlignment);
  buffer_ = plan.buffers.size();
  plan.buffers.push_back({.name = name, .role = role, .bytes = end, .alignment = kAlignment});
}

}  // namespace heddle::detail::inline graph
