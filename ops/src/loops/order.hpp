// The order of a row's values, for the ops that select and sort them.
#pragma once

#include <functional>

#include "heddle/registry/source.hpp"

namespace heddle::ops {

/// Of an f32, i32 or u32. Both zeros share a key, and so does every NaN, above infinity's. No
/// float's is 0.
Expr key_of(Expr value);
Expr value_of_key(Scalar type, Expr key);

/// A value's key, which is an unsigned number in the values' order, and its column. No two of a
/// row are equal, so their order is the same however they were found.
struct Entry {
  Expr key, col;

  Expr is_ahead_of(const Entry& other) const {
    return key > other.key || (key == other.key && col < other.col);
  }
};

/// A list of entries for each row, in scratch memory.
class EntryLists {
 public:
  EntryLists(std::string_view name, Access access, const Extent& rows, const Extent& length)
      : scratch_(rows.value.builder(), name, access, u32,
                 {rows, length, Extent::of(rows.value.builder(), 2)}) {}

  Entry load(Expr row, Expr place) const {
    const std::vector<Expr> words = scratch_.source().load({row, place, 0}, 2);
    return {words[0], words[1]};
  }
  void store(Expr row, Expr place, const Entry& entry) const {
    scratch_.sink().store({row, place, 0}, std::vector{entry.key, entry.col});
  }

 private:
  Scratch scratch_;
};

/// The first place that is not before, or `end`, by bisection.
Expr partition_point(Expr first, Expr end, const std::function<Expr(Expr place)>& is_before);

using EntryAt = std::function<Entry(Expr place)>;

/// How many of the entries from `first` to `end` are ahead of `own`. They are sorted in runs of
/// `run`, a power of two.
Expr count_ahead(const Entry& own, const EntryAt& entry_at, Expr first, Expr end, uint32_t run);

}  // namespace heddle::ops
