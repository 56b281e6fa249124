#include "reference/checked_memory.hpp"

#include <algorithm>

namespace heddle::detail::inline runtime {
namespace {

bool unordered(const Actor& earlier, const Actor& actor) {
  if (earlier.group == Actor::kNobody) return false;
  return earlier.group != actor.group ||
         (earlier.epoch == actor.epoch && earlier.lane != actor.lane &&
          (earlier.team != actor.team || earlier.team_epoch == actor.team_epoch));
}

}  // namespace

RaceDetector::RaceDetector(uint64_t first, uint64_t size, uint32_t grain)
    : first_(first / grain * grain),
      grain_(grain),
      cells_((first - first_ + size + grain - 1) / grain) {}

void RaceDetector::clear() {
  for (std::vector<Actor>& actors : latest_) std::ranges::fill(actors, Actor{});
}

std::optional<RaceDetector::Conflict> RaceDetector::touch(uint64_t offset, uint32_t size,
                                                          Touch touch, const Actor& actor) {
  std::vector<Actor>& own_kind = latest_[size_t(touch)];
  own_kind.resize(cells_);
  for (size_t cell = (offset - first_) / grain_; cell <= (offset + size - 1 - first_) / grain_;
       ++cell) {
    for (const Touch other : {Touch::write, Touch::atomic, Touch::read}) {
      const std::vector<Actor>& actors = latest_[size_t(other)];
      if (actors.empty() || (other == touch && touch != Touch::write)) continue;
      if (unordered(actors[cell], actor)) return Conflict{other, actors[cell]};
    }
    // Reads may share a cell, as may atomics. One record then stands for all of them.
    Actor& latest = own_kind[cell];
    if (!unordered(latest, actor)) {
      latest = actor;
    } else if (latest.group == actor.group) {
      latest.lane = Actor::kSeveral;
      if (latest.team != actor.team) latest.team = Actor::kSeveral;
    }
  }
  return std::nullopt;
}

}  // namespace heddle::detail::inline runtime
