#include "name_index.hpp"

#include <utility>

namespace heddle::detail::inline graph {
namespace {

uint32_t hash_of(std::string_view name) { return uint32_t(std::hash<std::string_view>()(name)); }

}  // namespace

size_t NameIndex::slot_of(std::string_view name, uint32_t hash) const {
  for (size_t next = hash;; ++next) {
    const size_t place = next & (slots_.size() - 1);
    const Slot& slot = slots_[place];
    if (slot.number_after == 0 || (slot.hash == hash && names_[slot.number_after - 1] == name))
      return place;
  }
}

size_t NameIndex::find(std::string_view name) const {
  const uint32_t number_after = slots_[slot_of(name, hash_of(name))].number_after;
  return number_after == 0 ? size() : number_after - 1;
}

size_t NameIndex::add(std::string_view name) {
  if (3 * size() >= 2 * slots_.size()) {
    for (const Slot& old : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (old.number_after != 0) slots_[slot_of(names_[old.number_after - 1], old.hash)] = old;
    }
  }
  const uint32_t hash = hash_of(name);
  Slot& slot = slots_[slot_of(name, hash)];
  if (slot.number_after == 0) {
    names_.emplace_back(name);
    slot = {hash, uint32_t(size())};
  }
  return slot.number_after - 1;
}

}  // namespace heddle::detail::inline graph
