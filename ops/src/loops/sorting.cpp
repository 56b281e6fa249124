// A merge sort. Workgroups sort tiles of each row by a bitonic network, and each further kernel
// merges pairs of sorted runs. Equal values are ordered by their columns, so it is stable.
#include "loops/sorting.hpp"

#include "heddle/ir/profile.hpp"
#include "heddle/ops/rows.hpp"
#include "heddle/ops/schedules.hpp"

namespace heddle::ops {
namespace {

/// Sorts each `tile` entries of a workgroup's array.
void bitonic_sort(const Memory& entries, uint32_t count, uint32_t tile) {
  Builder& builder = entries.builder();
  const auto exchange = [&](Expr pair, Expr level, Expr stage) {
    const Expr gap = builder.constant(u32, 1) << stage;
    const Expr low = (pair >> stage << (stage + 1)) + (pair & (gap - 1));
    const Expr a = entries.load(2 * low, 2);
    const Expr b = entries.load(2 * (low + gap), 2);
    const Expr is_backwards = (low % tile >> level & 1) != 0;
    builder.if_(Entry{b[0], b[1]}.is_ahead_of({a[0], a[1]}) != is_backwards, [&] {
      entries.store(2 * low, b);
      entries.store(2 * (low + gap), a);
    });
  };
  const auto merge = [&](Expr level) {
    builder.loop(0, level, 1, [&](Expr done) {
      builder.barrier();
      builder.loop(builder.local_index(), count / 2, builder.workgroup().size(),
                   [&](Expr pair) { exchange(pair, level, level - 1 - done); });
    });
  };
  builder.loop(1, std::bit_width(tile), 1, merge, Unroll::never);
  builder.barrier();
}

/// Two sorted runs that lie side by side.
struct Runs {
  EntryAt entry_at;
  Expr first, middle, end;

  /// How many of the first `count` of their merged entries come from the first run.
  Expr share_of_first(Expr count) const {
    const Expr least = count - min(count, end - middle);
    return partition_point(least, min(count, middle - first), [&](Expr taken) {
      return entry_at(first + taken).is_ahead_of(entry_at(middle + count - 1 - taken));
    });
  }

  /// Gives the merged entries from place `start` on, `count` at most.
  void merge(Expr start, uint32_t count,
             const std::function<void(Expr place, const Entry&)>& put) const {
    Builder& builder = start.builder();
    const Var next = builder.var(first + share_of_first(start - first), "next");
    builder.loop(start, min(start + count, end), 1, [&](Expr place) {
      const Expr other = middle + place - next.get();
      const Entry a = entry_at(min(next.get(), middle - 1));
      const Entry b = entry_at(min(other, end - 1));
      const Expr takes_a = next.get() < middle && (other >= end || a.is_ahead_of(b));
      put(place, {select(takes_a, a.key, b.key), select(takes_a, a.col, b.col)});
      next.set(next.get() + cast(u32, takes_a));
    });
  }
};

class MergeSort {
 public:
  MergeSort(std::string name, const SortedRows& rows, const Schedule& schedule)
      : name_(std::move(name)),
        rows_(rows),
        threads_(power_of_two(schedule, "threads", 1024)),
        tile_(std::max(power_of_two(schedule, "tile", 4096), 2U)),
        rounds_(setting(schedule, "rounds", 0, 18)) {}

  std::vector<Program> programs() const {
    if (rows_.shape[rows_.axis].most() <= tile_) return {sort_tiles(true)};
    std::vector<Program> all = {sort_tiles(false)};
    for (uint32_t round = 0; round < rounds_; ++round) all.push_back(merge(round));
    all.push_back(finish());
    return all;
  }

 private:
  using Emit = SortedRows::Emit;

  /// How many rows there are, and their length.
  Extents matrix_shape(Builder& builder) const {
    Shape others = rows_.shape;
    const Extent length = Extent::of(builder, others[rows_.axis]);
    others.erase(others.begin() + std::ptrdiff_t(rows_.axis));
    return {product(builder, extents_of(builder, others)), length};
  }

  /// Each round reads one of two buffers, and writes the other.
  static EntryLists lists(const Extents& shape, uint32_t round, Access access) {
    return {round % 2 == 0 ? "runs" : "merged", access, shape[0], shape[1]};
  }

  Program sort_tiles(bool is_last) const {
    Builder builder(is_last ? name_ : name_ + ".tiles", {threads_});
    const Source x = along(rows_.keys(builder), rows_.axis);
    const Emit emit = is_last
                          ? rows_.output(builder)
                          : std::bind_front(&EntryLists::store, lists(x.shape(), 0, Access::write));
    const uint32_t count = std::max(tile_, 2 * threads_);
    const Memory entries = builder.shared("entries", u32, 2 * count);
    const Expr across = ceil_div(x.extent(1).value, tile_);
    builder.grid(ceil_div(x.extent(0).value * across, count / tile_));
    const auto each_slot =
        [&](const std::function<void(Expr slot, const Coords&, Expr exists)>& body) {
          builder.loop(builder.local_index(), count, threads_, [&](Expr slot) {
            const Expr tile = builder.group_id(0) * (count / tile_) + slot / tile_;
            const Coords at = {tile / across, tile % across * tile_ + slot % tile_};
            body(slot, at, at[0] < x.extent(0).value && at[1] < x.extent(1).value);
          });
        };
    each_slot([&](Expr slot, const Coords& at, Expr exists) {
      entries.store(2 * slot, pack(std::vector{x.load_if(exists, at, 1)[0], at[1]}));
    });
    bitonic_sort(entries, count, tile_);
    each_slot([&](Expr slot, const Coords& at, Expr exists) {
      const Expr entry = entries.load(2 * slot, 2);
      builder.if_(exists, [&] { emit(at[0], at[1], {entry[0], entry[1]}); });
    });
    return builder.finish();
  }

  Program merge(uint32_t round) const {
    constexpr uint32_t kMostEach = 8;
    Builder builder(name_ + ".merge");
    const Extents shape = matrix_shape(builder);
    const Extent& length = shape[1];
    const EntryLists from = lists(shape, round, Access::read);
    const EntryLists to = lists(shape, round + 1, Access::write);
    const uint32_t run = tile_ << round;
    const uint32_t each = std::min(2 * run, kMostEach);
    // Rows that are sorted by now launch nothing.
    const Extent pieces{select(run < length.value, ceil_div(length.value, each), 0)};
    for_each_run(builder, {shape[0], pieces}, 1, [&](const Coords& at) {
      const Expr first = at[1] * each / (2 * run) * (2 * run);
      const Runs runs{std::bind_front(&EntryLists::load, from, at[0]), first,
                      min(first + run, length.value), min(first + 2 * run, length.value)};
      runs.merge(at[1] * each, each, std::bind_front(&EntryLists::store, to, at[0]));
    });
    return builder.finish();
  }

  /// In a row that is longer than the schedule was made for, it ranks each entry among the runs.
  Program finish() const {
    Builder builder(name_);
    const Extents shape = matrix_shape(builder);
    const Emit emit = rows_.output(builder);
    const Expr length = shape[1].value;
    const Expr rounds = min(32 - leading_zeros((length - 1) / tile_), rounds_);
    const uint32_t run = tile_ << rounds_;
    for (uint32_t side = 0; side <= std::min(rounds_, 1U); ++side) {
      const EntryLists from = lists(shape, side, Access::read);
      for_each_run(builder, shape, 1, [&](const Coords& at) {
        builder.if_(rounds % 2 == side, [&] {
          const EntryAt entry_at = std::bind_front(&EntryLists::load, from, at[0]);
          const Entry own = entry_at(at[1]);
          const Var place = builder.var(at[1], "place");
          builder.if_(run < length, [&] { place.set(count_ahead(own, entry_at, 0, length, run)); });
          emit(at[0], place.get(), own);
        });
      });
    }
    return builder.finish();
  }

  std::string name_;
  const SortedRows& rows_;
  uint32_t threads_, tile_, rounds_;
};

}  // namespace

std::vector<Program> merge_sort(const std::string& name, const SortedRows& rows,
                                const Schedule& schedule) {
  return MergeSort(name, rows, schedule).programs();
}

std::vector<Schedule> sort_schedules(const Dim& length, const Target& target) {
  const Profile profile = profile_of(target);
  const auto schedule = [&](uint32_t tile, int64_t longest) {
    const uint32_t threads =
        std::clamp(tile / 4, profile.workgroup_size,
                   std::max(profile.largest_workgroup, profile.workgroup_size));
    return Schedule{
        "merge",
        {{"threads", threads},
         {"tile", tile},
         {"rounds", uint32_t(std::bit_width(uint64_t(std::max<int64_t>(longest - 1, 0)) / tile))}}};
  };
  const uint32_t tile = covering(length.size, 2, target.max_workgroup_bytes > 16384 ? 2048 : 1024);
  // The last size class holds all longer rows, and a round that a row does not need costs nothing.
  const int64_t longest =
      length.size <= tile ? length.size : std::min<int64_t>(length.most(), 1 << 26);
  return {schedule(tile, longest),
          schedule(std::max(tile / 8, 2U), std::min<int64_t>(length.size, tile) / 2)};
}

}  // namespace heddle::ops
