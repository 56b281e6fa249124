// Attention as one pass over the keys with a running softmax, so no score reaches memory. When the
// keys are split among workgroups, a second kernel merges their states.
#include <numeric>

#include "builtin.hpp"
#include "parts/flash_schedule.hpp"
#include "parts/panel.hpp"
#include "parts/scoring.hpp"

namespace heddle {
namespace {

using namespace detail;

constexpr uint32_t kDepth = FlashSchedule::kDepth;

/// Each split's running state and its output before normalising, as [B,H,S,split,…].
struct Partials {
  Partials(const BuildContext& context, Builder& builder, uint32_t splits, Access access)
      : states(builder, "partial_states", access, f32, shape(context, builder, splits, 2)),
        outputs(builder, "partial_outputs", access, f32,
                shape(context, builder, splits, context.call.outputs[0].dim(3))) {}

  static Extents shape(const BuildContext& context, Builder& builder, uint32_t splits,
                       const Dim& last) {
    const Shape& y = context.call.outputs[0].shape;
    return extents_of(builder, {y[0], y[1], y[2], splits, last});
  }

  Scratch states, outputs;
};

/// What to multiply a row's summed values by, once all its keys and its sink are counted.
Expr normaliser(const SoftmaxState& keys, const std::optional<Source>& sinks, Expr head) {
  if (!sinks) return keys.inverse_sum();
  const SoftmaxState all = keys.merge({cast(f32, sinks->at({head})), 1});
  return all.weight(keys.max) * all.inverse_sum();
}

std::optional<Source> sinks_of(const BuildContext& context, Builder& builder) {
  return context.call.has("sinks") ? std::optional(context.source(builder, "sinks")) : std::nullopt;
}

class FlashLoop {
 public:
  FlashLoop(const BuildContext& context, const FlashSchedule& schedule, const ScoreHookMaker& hook)
      : context_(context),
        schedule_(schedule),
        builder_("nn.flash_attention", {schedule.threads()}),
        q_(context.source(builder_, "q")),
        k_(context.source(builder_, "k")),
        v_(context.source(builder_, "v")),
        scoring_(context, builder_, hook),
        spread_{schedule.down, schedule.across,
                std::gcd(std::gcd(schedule.keys, schedule.values) / schedule.across,
                         schedule.staged ? 4U : 8U)},
        scores_type_(Type::fragment(Role::accumulator, f32, schedule.rows, schedule.keys)),
        output_type_(Type::fragment(Role::accumulator, f32, schedule.rows, schedule.values)),
        rows_type_(Type::fragment(Role::rows, f32, schedule.rows, 1)) {
    set_spread(builder_, spread_);
    place_workgroup();
  }

  Program run() {
    const uint32_t depth = schedule_.staged || schedule_.hold
                               ? uint32_t(q_.extent(3).constant + kDepth - 1) / kDepth * kDepth
                               : 0;
    const bool staged = schedule_.staged && depth > 0;
    Panel q(query_rows(), "q_tile", f32, {schedule_.rows * schedule_.teams, depth, staged},
            spread_);
    Panel k(live_keys(k_), "k_tile", f32, {schedule_.keys, depth, staged}, spread_);
    Panel v(live_keys(v_), "v_tile", f32, {schedule_.keys, schedule_.values, staged}, spread_);
    builder_.region("load q", [&] { q.move_to(first_row_, 0); });
    if (staged) builder_.barrier();
    for (uint32_t d = 0; schedule_.hold && d < depth; d += kDepth)
      held_.push_back(q.fragment(Role::a, schedule_.rows, kDepth, team_row_, d));

    const Var largest = builder_.var(fill(builder_, rows_type_, -kInfinity), "largest");
    const Var total = builder_.var(fill(builder_, rows_type_, 0), "total");
    const Var output = builder_.var(fill(builder_, output_type_, 0), "output");
    const auto [first_key, end_key] = keys_of_this_split();
    builder_.loop(
        first_key, end_key, schedule_.keys,
        [&](Expr key) {
          builder_.region("load k", [&] { k.move_to(key.named("key"), 0); });
          builder_.region("load v", [&] { v.move_to(key, first_value_); });
          if (staged) builder_.barrier();
          Expr weights;
          builder_.region("scores", [&] { weights = logits(products(q, k), key); });
          builder_.region("softmax",
                          [&] { weights = advance_softmax(weights, largest, total, output); });
          builder_.region("values", [&] { output.set(add_values(weights, v, output.get())); });
          if (staged) builder_.barrier();
        },
        Unroll::never);

    builder_.region("store", [&] { store(largest.get(), total.get(), output.get()); });
    return builder_.finish();
  }

 private:
  void place_workgroup() {
    const Expr kv_heads = k_.extent(1).value;
    const uint32_t rows = schedule_.rows * schedule_.teams;
    group_ = (q_.extent(1).value / kv_heads).named("heads_a_group");
    row_count_ = q_.extent(2).value * group_;
    builder_.grid(ceil_div(row_count_, rows),
                  ceil_div(v_.extent(3).value, schedule_.values) * schedule_.splits,
                  q_.extent(0).value * kv_heads);
    batch_ = (builder_.group_id(2) / kv_heads).named("batch");
    kv_head_ = (builder_.group_id(2) % kv_heads).named("kv_head");
    split_ = (builder_.group_id(1) % schedule_.splits).named("split");
    first_value_ =
        (builder_.group_id(1) / schedule_.splits * schedule_.values).named("first_value");
    first_row_ = (builder_.group_id(0) * rows).named("first_row");
    team_row_ = (team_index(builder_) * schedule_.rows).named("team_row");
    key_count_ = scoring_.key_count(batch_).named("key_count");
  }

  Expr head_of(Expr row) const { return kv_head_ * group_ + row % group_; }
  Expr query_of(Expr row) const { return row / group_; }
  Expr row_at(const Site& at) const { return first_row_ + team_row_ + at.row(); }
  Expr nearest_row(Expr row) const { return min(row, row_count_ - 1); }

  Source query_rows() const {
    return q_.view(
        {{row_count_}, q_.extent(3)},
        [this](const Coords& at) { return Coords{batch_, head_of(at[0]), query_of(at[0]), at[1]}; },
        true);
  }

  /// Ends at `kv_len`, so that a stale slot, which may hold NaN, is never read.
  Source live_keys(const Source& cache) const {
    return cache.view(
        {{key_count_}, cache.extent(3)},
        [this](const Coords& at) { return Coords{batch_, kv_head_, at[0], at[1]}; }, true);
  }

  /// Tiles that no row of the workgroup sees are skipped, and the rest are shared among the splits.
  std::pair<Expr, Expr> keys_of_this_split() const {
    const Expr last_row = nearest_row(first_row_ + (schedule_.rows * schedule_.teams - 1));
    const Expr end = scoring_.visible(query_of(last_row), key_count_).second;
    const Expr first = min(scoring_.visible(query_of(first_row_), key_count_).first, end) /
                       schedule_.keys * schedule_.keys;
    if (schedule_.splits == 1) return {first, end};
    const Expr share = ceil_div(end - first, schedule_.keys * schedule_.splits) * schedule_.keys;
    const Expr start = first + split_ * share;
    return {start, min(start + share, end)};
  }

  Expr products(const Panel& q, const Panel& k) {
    const Var sums = builder_.var(fill(builder_, scores_type_, 0), "score");
    const auto add = [&](Expr queries, Expr d) {
      const Expr keys = k.fragment(Role::b, queries.type().cols, schedule_.keys, 0, d, true);
      sums.set(multiply_add(queries, keys, sums.get()));
    };
    for (size_t i = 0; i < held_.size(); ++i) add(held_[i], i * kDepth);
    if (!schedule_.hold) {
      const uint32_t step =
          schedule_.staged ? kDepth : std::max(q_.extent(3).common_run(32), kDepth);
      builder_.loop(0, q_.extent(3).value, step, [&](Expr d) {
        add(q.fragment(Role::a, schedule_.rows, step, team_row_, d.named("d")), d);
      });
    }
    return sums.get();
  }

  Expr logits(Expr products, Expr first_key) {
    return generate(builder_, scores_type_, [&](const Site& at) {
      const Expr row = nearest_row(row_at(at));
      return scoring_.logit(
          at(products), {batch_, head_of(row), query_of(row), first_key + at.col()}, key_count_);
    });
  }

  /// Takes a tile of logits into the running state, and gives their weights under its new maximum.
  Expr advance_softmax(Expr logits, const Var& largest, const Var& total, const Var& output) {
    const Expr old_max = largest.get();
    const Expr old_total = total.get();
    const Expr old_output = output.get();
    const Expr tile_max = row_max(logits);
    const Expr new_max = generate(builder_, rows_type_,
                                  [&](const Site& at) { return max(at(old_max), at(tile_max)); });
    const auto weigh = [&](Type type, Expr values) {
      return generate(builder_, type,
                      [&](const Site& at) { return SoftmaxState{at(new_max)}.weight(at(values)); });
    };
    const Expr decay = weigh(rows_type_, old_max);
    const Expr weights = weigh(scores_type_, logits);
    const Expr tile_total = row_sum(weights);
    largest.set(new_max);
    total.set(generate(builder_, rows_type_, [&](const Site& at) {
      return fma(at(old_total), at(decay), at(tile_total));
    }));
    output.set(generate(builder_, output_type_,
                        [&](const Site& at) { return at(old_output) * at(decay); }));
    return weights;
  }

  Expr add_values(Expr weights, const Panel& v, Expr sums) const {
    const uint32_t step = std::min(schedule_.keys, kDepth);
    for (uint32_t key = 0; key < schedule_.keys; key += step) {
      const Expr values = v.fragment(Role::b, step, schedule_.values, key, 0);
      sums = multiply_add(as_a(weights, key, step), values, sums);
    }
    return sums;
  }

  void store(Expr largest, Expr total, Expr output) {
    if (schedule_.splits == 1) {
      const std::optional<Source> sinks = sinks_of(context_, builder_);
      const Expr factors = generate(builder_, rows_type_, [&](const Site& at) {
        return normaliser({at(largest), at(total)}, sinks, head_of(row_at(at)));
      });
      return store_rows(context_.sink(builder_), {},
                        generate(builder_, output_type_,
                                 [&](const Site& at) { return at(output) * at(factors); }));
    }
    const Partials partials(context_, builder_, schedule_.splits, Access::write);
    store_rows(partials.outputs.sink(), {split_}, output);
    visit(builder_, rows_type_, {}, [&](const Site& at) {
      const Expr row = row_at(at);
      const std::array state = {at(largest), at(total)};
      builder_.if_(first_value_ == 0, [&] {
        partials.states.sink().store_clipped({batch_, head_of(row), query_of(row), split_, 0},
                                             state);
      });
    });
  }

  /// `inner` are the coordinates between the query's and the column's.
  void store_rows(const Sink& to, const Coords& inner, Expr output) {
    visit(builder_, output_type_, {spread_.run}, [&](const Site& at) {
      const Expr row = row_at(at);
      Coords coords = {batch_, head_of(row), query_of(row)};
      coords.insert(coords.end(), inner.begin(), inner.end());
      coords.push_back(first_value_ + at.col());
      std::vector<Expr> run;
      for (uint32_t i = 0; i < spread_.run; ++i) run.push_back(at(output, i));
      to.store_clipped(coords, run);
    });
  }

  const BuildContext& context_;
  FlashSchedule schedule_;
  Builder builder_;
  Source q_, k_, v_;
  Scoring scoring_;
  Spread spread_;
  Type scores_type_, output_type_, rows_type_;
  Expr group_, row_count_, batch_, kv_head_, split_, first_value_, first_row_, team_row_,
      key_count_;
  std::vector<Expr> held_;
};

Program merge_splits(const BuildContext& context, uint32_t splits) {
  Builder builder("nn.flash_attention.merge");
  const Partials partials(context, builder, splits, Access::read);
  const std::optional<Source> sinks = sinks_of(context, builder);
  const Sink y = context.sink(builder);
  const auto merged = [&](const Coords& at) {
    const Var largest = builder.var(builder.constant(f32, -kInfinity), "largest");
    const Var total = builder.var(0.0F, "total");
    const Var output = builder.var(0.0F, "output");
    builder.loop(0, splits, 1, [&](Expr split) {
      const std::vector<Expr> state =
          partials.states.source().load({at[0], at[1], at[2], split, 0}, 2);
      const Expr part = partials.outputs.source().at({at[0], at[1], at[2], split, at[3]});
      const SoftmaxState so_far{largest.get(), total.get()};
      const SoftmaxState next = so_far.merge({state[0], state[1]});
      output.set(output.get() * next.weight(so_far.max) + part * next.weight(state[0]));
      largest.set(next.max);
      total.set(next.sum);
    });
    return output.get() * normaliser({largest.get(), total.get()}, sinks, at[1]);
  };
  copy(Source::computed(builder, f32, y.shape(), merged), y);
  return builder.finish();
}

}  // namespace

std::vector<Program> flash_attention(const BuildContext& context, const ScoreHookMaker& hook) {
  const FlashSchedule schedule = FlashSchedule::from(context.schedule, context.call);
  std::vector<Program> programs = {FlashLoop(context, schedule, hook).run()};
  if (schedule.splits > 1) programs.push_back(merge_splits(context, schedule.splits));
  return programs;
}

}  // namespace heddle
