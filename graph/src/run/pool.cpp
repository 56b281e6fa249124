#include "run/pool.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

#include "heddle/ir/detail/fail.hpp"

namespace heddle::detail::inline graph {

std::vector<Need> needs_of(const Plan& plan, const std::vector<Named<uint64_t>>& scratch) {
  std::vector<Need> needs;
  for (const Plan::Memory& memory : plan.memories) {
    if (memory.holds == Plan::Memory::Holds::temporary && memory.bytes > 0)
      needs.push_back({memory.name, memory.bytes, memory.first, memory.last});
  }
  for (size_t step = 0; step < scratch.size(); ++step) {
    for (const auto& [name, bytes] : scratch[step]) {
      if (bytes > 0) needs.push_back({scratch_name(step, name), bytes, step, step});
    }
  }
  std::ranges::stable_sort(needs, {}, &Need::first);
  return needs;
}

std::string scratch_name(size_t step, const std::string& buffer) {
  return fmt::format("{} {}", step, buffer);
}

Slots::Slots(const std::vector<Need>& needs) {
  std::set<std::pair<uint64_t, size_t>> free;  // By size.
  std::multimap<size_t, size_t> busy;          // By last step.
  for (const Need& need : needs) {
    for (; !busy.empty() && busy.begin()->first < need.first; busy.erase(busy.begin()))
      free.emplace(bytes[busy.begin()->second], busy.begin()->second);
    // The smallest that holds it, or else the one that has least to grow.
    auto best = free.lower_bound({need.bytes, 0});
    if (best == free.end() && !free.empty()) --best;
    const size_t slot = best == free.end() ? bytes.size() : free.extract(best).value().second;
    bytes.resize(std::max(bytes.size(), slot + 1));
    bytes[slot] = std::max(bytes[slot], need.bytes);
    busy.emplace(need.last, slot_of[need.name] = slot);
  }
}

uint64_t Slots::total_bytes() const {
  return std::accumulate(bytes.begin(), bytes.end(), uint64_t{0});
}

bool Slots::fits(const std::vector<Need>& needs) const {
  std::vector<size_t> free_from(bytes.size());
  return std::ranges::all_of(needs, [&](const Need& need) {
    const auto slot = slot_of.find(need.name);
    return slot != slot_of.end() && need.bytes <= bytes[slot->second] &&
           std::exchange(free_from[slot->second], need.last + 1) <= need.first;
  });
}

std::vector<Buffer> Slots::views(const std::vector<Need>& needs,
                                 const std::vector<Buffer>& slots) const {
  std::vector<Buffer> served;
  for (const Need& need : needs) served.push_back(slots[slot_of.at(need.name)].view(0, need.bytes));
  return served;
}

/// Plans for all needs so far, so that calls that take turns do not undo each other's plans.
void Pool::grow(std::vector<Need> needs) {
  for (const Need& need : needs) {
    Need& largest = largest_.try_emplace(need.name, need).first->second;
    largest.bytes = std::max(largest.bytes, need.bytes);
    largest.last = std::max(largest.last, need.last);
  }
  needs.clear();
  for (const auto& [name, need] : largest_) needs.push_back(need);
  std::ranges::sort(needs, {}, [](const Need& need) { return std::tie(need.first, need.name); });
  Slots slots(needs);
  std::vector<Buffer> buffers = std::exchange(buffers_, {});
  slots_ = Slots();
  buffers.resize(slots.bytes.size());
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (buffers[i].size() >= slots.bytes[i]) continue;
    buffers[i] = {};
    buffers[i] = device_.allocate(slots.bytes[i]);
  }
  buffers_ = std::move(buffers);
  slots_ = std::move(slots);
}

std::vector<Buffer> Pool::serve(const std::vector<Need>& needs) {
  try {
    if (!slots_.fits(needs)) grow(needs);
  } catch (const Error&) {
    largest_.clear();  // Or every later call would plan for the one that did not fit.
    throw;
  }
  return slots_.views(needs, buffers_);
}

}  // namespace heddle::detail::inline graph
