#include "top_k/top_k.hpp"

namespace heddle::ops::top_k {
namespace {

/// Finds where the winners end a byte at a time, by counting how many contenders have each value of
/// the next byte. It goes by keys, and by columns only if the last winner's key is a loser's too.
class RadixSelect {
 public:
  RadixSelect(const Contenders& from, uint32_t k)
      : from_(from),
        row_(from.row),
        builder_(from.x.builder()),
        bins_(builder_.shared("bins", u32, kGroups * kGroups)),
        groups_(builder_.shared("groups", u32, kGroups)),
        found_(builder_.shared("found", u32, 3)),
        undecided_(builder_.var(max(row_.length, row_.start) - row_.start, "undecided")),
        wanted_(builder_.var(builder_.constant(u32, k), "wanted")) {}

  void run(const Emit& emit) const {
    const Memory taken = builder_.shared("taken", u32, 1);
    builder_.if_(row_.lane == 0, [&] { taken.store(0, 0); });
    const Expr least_key = least_word([](Expr key, Expr, const Count& count) { count(key); });
    const Expr least_tie = least_word([&](Expr key, Expr place, const Count& count) {
      builder_.if_(key == least_key, [&] { count(tie_word(from_.column(place))); });
    });
    builder_.barrier();
    each_key([&](Expr key, Expr place) {
      builder_.if_(key >= least_key, [&] {
        const Expr col = from_.column(place);
        builder_.if_(key > least_key || tie_word(col) >= least_tie,
                     [&] { emit(row_.row, taken.atomic(Atomic::add, 0, 1), {key, col}); });
      });
    });
  }

 private:
  /// The 256 bins are searched as 16 groups of 16.
  static constexpr uint32_t kGroups = 16;

  using Count = std::function<void(Expr word)>;

  /// Larger for an earlier column, and with its telling bits at the top.
  Expr tie_word(Expr col) const {
    const Expr last = from_.x.extent(1).value - 1;
    return (last - col) << leading_zeros(last | 1);
  }

  void each_key(const std::function<void(Expr key, Expr place)>& body) const {
    row_.each_vector([&](Expr first, const std::vector<Expr>& run) {
      for (size_t i = 0; i < run.size(); ++i) body(key_of(run[i]), first + i);
    });
  }

  void share_out(uint32_t count, const Builder::IndexBody& body) const {
    builder_.loop(row_.lane, count, row_.lanes, body, Unroll::never);
  }

  /// The least word that a winner may have, among those that `offer` counts. It stops as soon as
  /// all that are undecided are wanted.
  Expr least_word(const std::function<void(Expr key, Expr place, const Count&)>& offer) const {
    const Var least = builder_.var(0U, "least");
    const Var bits_left = builder_.var(32U, "bits_left");
    const auto goes_on = [&] { return bits_left.get() != 0 && undecided_.get() > wanted_.get(); };
    builder_.while_(goes_on, [&] {
      const Expr shift = bits_left.get() - 8;
      const Expr prefix = least.get();
      share_out(kGroups * kGroups, [&](Expr bin) { bins_.store(bin, 0); });
      builder_.barrier();
      each_key([&](Expr key, Expr place) {
        offer(key, place, [&](Expr word) {
          const Expr bin = (word ^ prefix) >> shift;
          builder_.if_(bin < kGroups * kGroups, [&] { bins_.atomic(Atomic::add, bin, 1); });
        });
      });
      builder_.barrier();
      least.set(prefix | last_winners_bin() << shift);
      bits_left.set(shift);
    });
    return least.get();
  }

  /// Those in higher bins have won, and only this bin's stay undecided.
  Expr last_winners_bin() const {
    share_out(kGroups, [&](Expr group) {
      Expr total = 0;
      for (uint32_t i = 0; i < kGroups; ++i) total = bins_.load(group * kGroups + i) + total;
      groups_.store(group, total);
    });
    builder_.barrier();
    builder_.if_(row_.lane == 0, [&] {
      const Expr first = descend(groups_, builder_.constant(u32, 0)) * kGroups;
      const Expr bin = first + descend(bins_, first);
      found_.store(0, bin);
      found_.store(1, bins_.load(bin));
      found_.store(2, wanted_.get());
    });
    builder_.barrier();
    undecided_.set(found_.load(1));
    wanted_.set(found_.load(2));
    return found_.load(0);
  }

  /// Of 16 counts, passes the highest for as long as more are wanted than they hold.
  Expr descend(const Memory& counts, Expr first) const {
    const Expr wanted = wanted_.get();
    Expr stop = builder_.constant(u32, kGroups - 1);
    Expr passed = 0;
    Expr total = 0;
    for (uint32_t i = kGroups - 1; i > 0; --i) {
      total = counts.load(first + i) + total;
      stop = select(total < wanted, i - 1, stop);
      passed = select(total < wanted, total, passed);
    }
    wanted_.set(wanted - passed);
    return stop;
  }

  const Contenders& from_;
  const RowPasses& row_;
  Builder& builder_;
  Memory bins_, groups_, found_;
  Var undecided_;  ///< How many contenders have the bytes that are known of the last winner.
  Var wanted_;     ///< How many of those win.
};

}  // namespace

// Each lane offers its best value. The best offer is taken, and only its lane looks for another.
void select_one_by_one(const Contenders& from, uint32_t k, const Emit& emit) {
  constexpr uint32_t kNone = UINT32_MAX;
  Builder& builder = from.x.builder();
  const RowPasses& row = from.row;
  const Var best = builder.var(0U, "best");
  const Var best_col = builder.var(kNone, "best_col");
  const auto offer = [&](const std::function<Expr(const Entry&)>& is_left) {
    row.each_vector([&](Expr first, const std::vector<Expr>& run) {
      for (size_t i = 0; i < run.size(); ++i) {
        const Expr key = key_of(run[i]);
        Expr wins = key > best.get();
        if (run[i].type() != f32) wins = wins || best_col.get() == kNone;
        wins = wins && is_left({key, first + i});
        best.set(select(wins, key, best.get()));
        best_col.set(select(wins, first + i, best_col.get()));
      }
    });
  };

  offer([](const Entry&) { return Expr(true); });
  const auto take = [&](Expr place) {
    const Expr top = reduce_max(best.get(), row.lanes);
    const Expr mine = best_col.get();
    const Expr col = reduce_min(select(best.get() == top, mine, kNone), row.lanes);
    builder.if_(mine == col && col != kNone, [&] {
      emit(row.row, place, {top, from.column(col)});
      builder.if_(place + 1 < k, [&] {
        best.set(0);
        best_col.set(kNone);
        offer([&](const Entry& other) { return Entry{top, col}.is_ahead_of(other); });
      });
    });
  };
  builder.loop(0, k, 1, take, Unroll::never);
}

void select_by_radix(const Contenders& from, uint32_t k, const Emit& emit) {
  RadixSelect(from, k).run(emit);
}

void select_and_sort(const Contenders& from, uint32_t k, const Emit& emit) {
  Builder& builder = from.x.builder();
  const Memory winners = builder.shared("winners", u32, 2 * k);
  select_by_radix(from, k, [&](Expr, Expr place, const Entry& winner) {
    winners.store(2 * place, pack(std::vector{winner.key, winner.col}));
  });
  builder.barrier();
  const EntryAt entry_at = [&](Expr place) {
    const Expr words = winners.load(2 * place, 2);
    return Entry{words[0], words[1]};
  };
  builder.loop(from.row.lane, k, from.row.lanes, [&](Expr place) {
    const Entry own = entry_at(place);
    emit(from.row.row, count_ahead(own, entry_at, 0, k, 1), own);
  });
}

}  // namespace heddle::ops::top_k
