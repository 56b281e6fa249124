#include "loops/flash_redo.hpp"

#include "heddle/ops/arithmetic.hpp"
#include "loops/flash_merge.hpp"

namespace heddle::ops {
namespace {

/// No operation here involves another lane, so each goes on only as long as it needs to.
class PlainLoop {
 public:
  PlainLoop(const WarpWork& work, const Attended& quick)
      : work_(work),
        quick_(quick),
        builder_(work.q.builder()),
        rows_type_(quick.total.type()),
        largest_(builder_.var(fill(builder_, rows_type_, -kInfinity), "largest")),
        total_(builder_.var(fill(builder_, rows_type_, 0), "total")),
        mean_(builder_.var(fill(builder_, quick.mean.type(), 0), "mean")),
        is_open_(builder_.var(builder_.constant(boolean, true), "is_open")) {}

  Attended run() const {
    const Var next = builder_.var(work_.first_key, "key");
    builder_.while_([&] { return next.get() < work_.end_key && is_open_.get(); },
                    [&] {
                      const Expr key = next.get();
                      const Expr first = key / work_.tile * work_.tile;
                      const Expr offset = key % work_.tile;
                      builder_.if_(builder_.constant(boolean, work_.sequence.has_tile(first)) &&
                                       work_.sequence.has_key(first, offset),
                                   [&] { take(key, work_.sequence.slot(first, offset)); });
                      next.set(key + 1);
                    });
    return {largest_.get(), total_.get(), mean_.get()};
  }

 private:
  Expr logit(const ScoreSite& site, const Coords& slot) const {
    const Coords row = work_.sequence.place(site.head, site.query);
    const uint32_t width = work_.q.extent(-1).common_run(8);
    const Var sum = builder_.var(0.0F, "score");
    const auto add_vector = [&](Expr d) {
      const std::vector<Expr> q = work_.q.as(f32).load(followed_by(row, {d}), width);
      const std::vector<Expr> k = work_.k.as(f32).load(followed_by(slot, {d}), width);
      for (uint32_t i = 0; i < width; ++i) sum.set(fma(q[i], k[i], sum.get()));
    };
    builder_.loop(0, work_.q.extent(-1).value, width, add_vector, Unroll::never);
    return work_.scoring.logit(sum.get(), site, work_.sequence.key_count);
  }

  /// A result is wanted if the quick one is not finite, and is settled once it is NaN.
  Expr watched(Expr plain, Expr quick) const {
    is_open_.set(is_open_.get() || (!is_finite(quick) && !is_nan(plain)));
    return plain;
  }

  void take(Expr key, const Coords& slot) const {
    const auto by_rows = [&](const std::function<Expr(const Site&)>& body) {
      return generate(builder_, rows_type_, body);
    };
    const Attended old{largest_.get(), total_.get(), mean_.get()};
    is_open_.set(false);
    const Expr logits = by_rows([&](const Site& at) { return logit(work_.site(at, key), slot); });
    const Expr largest = by_rows([&](const Site& at) { return max(at(old.largest), at(logits)); });
    const Expr kept = by_rows([&](const Site& at) {
      return at(old.total) * SoftmaxState{at(largest)}.weight(at(old.largest));
    });
    const Expr added =
        by_rows([&](const Site& at) { return SoftmaxState{at(largest)}.weight(at(logits)); });
    const Expr total =
        by_rows([&](const Site& at) { return watched(at(kept) + at(added), at(quick_.total)); });
    const auto share_of = [&](Expr part) {
      return by_rows([&](const Site& at) { return at(part) / at(total); });
    };
    const Expr old_share = share_of(kept);
    const Expr new_share = share_of(added);
    largest_.set(largest);
    total_.set(total);
    mean_.set(generate(builder_, old.mean.type(), {work_.width}, [&](const Site& at) {
      std::vector<Expr> values = work_.v.as(f32).load_padded(
          followed_by(slot, {work_.first_value + at.col()}), work_.width);
      for (uint32_t i = 0; i < work_.width; ++i) {
        const Expr mixed = at(old.mean, i) * at(old_share) + values[i] * at(new_share);
        values[i] =
            watched(select(at(logits) == -kInfinity, at(old.mean, i), mixed), at(quick_.mean, i));
      }
      return values;
    }));
  }

  const WarpWork& work_;
  const Attended& quick_;
  Builder& builder_;
  Type rows_type_;
  Var largest_, total_, mean_;
  Var is_open_;  ///< Whether the lane still has a result to settle.
};

}  // namespace

Attended redo_attention(const WarpWork& work, const Attended& quick) {
  Builder& builder = work.q.builder();
  const Var largest = builder.var(quick.largest, "largest");
  const Var total = builder.var(quick.total, "total");
  // A row whose total is not finite has no finite mean either.
  const Var sum = builder.var(0.0F, "sum");
  const Var mean = builder.var(generate(builder, quick.mean.type(),
                                        [&](const Site& at) {
                                          sum.set(sum.get() + at(quick.mean));
                                          return at(quick.mean);
                                        }),
                               "mean");
  builder.if_(!is_finite(sum.get()), [&] {
    const Attended plain = PlainLoop(work, quick).run();
    const auto mend = [&](const Var& result, Expr Attended::* part, Expr sign) {
      result.set(generate(builder, sign.type(), [&](const Site& at) {
        return select(is_finite(at(sign)), at(quick.*part), at(plain.*part));
      }));
    };
    mend(largest, &Attended::largest, quick.total);
    mend(total, &Attended::total, quick.total);
    mend(mean, &Attended::mean, quick.mean);
  });
  return {largest.get(), total.get(), mean.get()};
}

}  // namespace heddle::ops
