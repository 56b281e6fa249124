// Needs that are never alive together share a slot.
#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "heddle/graph/detail/plan.hpp"

namespace heddle::detail::inline graph {
namespace {

/// A temporary, or the scratch of a launch.
struct Need {
  /// The step that writes it, and its place among that step's operands. Scratch comes last.
  std::pair<size_t, size_t> id;
  size_t last;                   ///< The step that last reads it.
  std::optional<size_t> memory;  ///< Scratch has none.
  size_t launch;
  size_t slot;
};

/// In the order of their ids.
std::vector<Need> needs_of(const Plan& plan) {
  std::vector<Need> needs;
  for (size_t i = 0; i < plan.launches.size(); ++i) {
    const Plan::Launch& launch = plan.launches[i];
    for (size_t operand = 0; operand < launch.operands.size(); ++operand) {
      const size_t index = launch.operands[operand].memory;
      const Plan::Memory& memory = plan.memories[index];
      if (memory.holds == Plan::Memory::Holds::temporary && memory.first == launch.step)
        needs.push_back({{launch.step, operand}, memory.last, index, i, memory.slot});
    }
    needs.push_back({{launch.step, SIZE_MAX}, launch.step, {}, i, launch.scratch_slot});
  }
  return needs;
}

bool take_slots_of(const Plan& other, std::vector<Need>& needs) {
  const std::vector<Need> theirs = needs_of(other);
  std::vector<size_t> free_from(other.slots.size());
  return std::ranges::all_of(needs, [&](Need& need) {
    const auto same = std::ranges::lower_bound(theirs, need.id, {}, &Need::id);
    if (same == theirs.end() || same->id != need.id) return false;
    need.slot = same->slot;
    return std::exchange(free_from[need.slot], need.last + 1) <= need.id.first;
  });
}

/// Each size at its bound, or at a usual one if it has none.
std::vector<int64_t> usual_sizes(const Shape& dims) {
  constexpr int64_t kUsual = 256;
  Named<Dim> names;
  for (const Dim& dim : dims) dim.add_names(names);
  Named<int64_t> sizes;
  for (const auto& [name, dim] : names) sizes[name] = dim.bound < kMaxDim ? dim.bound : kUsual;
  std::vector<int64_t> values;
  for (const Dim& dim : dims) values.push_back(dim.at(sizes));
  return values;
}

void pack(const Plan& plan, std::vector<Need>& needs) {
  const std::vector<int64_t> usual = usual_sizes(plan.dims);
  std::vector<int64_t> sizes;
  std::set<std::pair<int64_t, size_t>> free;  // By size.
  std::multimap<size_t, size_t> busy;         // By last step.
  for (Need& need : needs) {
    for (; !busy.empty() && busy.begin()->first < need.id.first; busy.erase(busy.begin()))
      free.emplace(sizes[busy.begin()->second], busy.begin()->second);
    // The smallest that holds it, or else the one that has least to grow. How much scratch a step
    // needs depends on its schedule, so that takes the largest.
    const int64_t bytes = need.memory ? usual[plan.memories[*need.memory].bytes] : 0;
    auto best = need.memory ? free.lower_bound({bytes, 0}) : free.end();
    if (best == free.end() && !free.empty()) --best;
    need.slot = best == free.end() ? sizes.size() : free.extract(best).value().second;
    sizes.resize(std::max(sizes.size(), need.slot + 1));
    sizes[need.slot] = std::max(sizes[need.slot], bytes);
    busy.emplace(need.last, need.slot);
  }
}

void make_distinct(std::vector<size_t>& indices) {
  std::ranges::sort(indices);
  indices.erase(std::ranges::unique(indices).begin(), indices.end());
}

}  // namespace

void assign_slots(Plan& plan, const Plan* like) {
  std::vector<Need> needs = needs_of(plan);
  if (like == nullptr || !take_slots_of(*like, needs)) pack(plan, needs);
  for (const Need& need : needs) {
    plan.slots.resize(std::max(plan.slots.size(), need.slot + 1));
    Plan::Slot& slot = plan.slots[need.slot];
    if (need.memory) {
      plan.memories[*need.memory].slot = need.slot;
      slot.temporaries.push_back(plan.memories[*need.memory].bytes);
    } else {
      plan.launches[need.launch].scratch_slot = need.slot;
      slot.tasks.push_back(plan.launches[need.launch].task);
    }
  }
  for (Plan::Slot& slot : plan.slots) {
    make_distinct(slot.temporaries);
    make_distinct(slot.tasks);
  }
}

}  // namespace heddle::detail::inline graph
