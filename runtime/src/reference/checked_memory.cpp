#include "reference/checked_memory.hpp"

#include <algorithm>
#include <cstdlib>
#include <new>

namespace heddle::detail::inline runtime {
namespace {

bool unordered(const Actor& earlier, const Actor& actor) {
  if (earlier.group == Actor::kNobody) return false;
  return earlier.group != actor.group ||
         (earlier.epoch == actor.epoch && earlier.lane != actor.lane &&
          (earlier.team != actor.team || earlier.team_epoch == actor.team_epoch));
}

}  // namespace

// A partial access may reach three bytes past the end.
HostMemory::HostMemory(size_t size) : block_(std::calloc(size + 3, 2), std::free) {
  if (!block_) throw std::bad_alloc();
  bytes = {static_cast<std::byte*>(block_.get()), size + 3};
  initialised = {static_cast<uint8_t*>(block_.get()) + bytes.size(), bytes.size()};
}

RaceDetector::RaceDetector(uint64_t first, uint64_t size, uint32_t grain)
    : first_(first / grain * grain),
      grain_(grain),
      cells_((first - first_ + size + grain - 1) / grain),
      pages_(cells_ / kPageCells + 1) {}

void RaceDetector::clear() {
  for (Page& page : pages_) {
    for (std::vector<Actor>& actors : page) std::ranges::fill(actors, Actor{});
  }
}

std::optional<RaceDetector::Conflict> RaceDetector::touch(uint64_t offset, uint32_t size,
                                                          Touch touch, const Actor& actor) {
  for (size_t at = (offset - first_) / grain_; at <= (offset + size - 1 - first_) / grain_; ++at) {
    Page& page = pages_[at / kPageCells];
    const size_t cell = at % kPageCells;
    std::vector<Actor>& own_kind = page[size_t(touch)];
    own_kind.resize(std::min(cells_, kPageCells));
    for (const Touch other : {Touch::write, Touch::atomic, Touch::read}) {
      const std::vector<Actor>& actors = page[size_t(other)];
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
