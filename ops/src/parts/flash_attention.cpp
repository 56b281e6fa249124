// Attention as one pass over the keys with a running softmax, so no score reaches memory. When the
// keys are split among workgroups, a second kernel merges their states.
#include <numbers>
#include <numeric>

#include "builtin.hpp"
#include "parts/flash_schedule.hpp"
#include "parts/panel.hpp"
#include "parts/scoring.hpp"

namespace heddle {
namespace {

using namespace detail;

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
        type_(schedule.matrix ? q_.type() : f32),
        boost_(type_ == f16 ? kWeightBoost : 1),
        spread_(spread_of(schedule)),
        scores_type_(Type::fragment(Role::accumulator, f32, schedule.rows, schedule.keys)),
        output_type_(Type::fragment(Role::accumulator, f32, schedule.rows, schedule.values)),
        rows_type_(Type::fragment(Role::rows, f32, schedule.rows, 1)) {
    set_spread(builder_, spread_);
    place_workgroup();
  }

  Program run() {
    const FlashSchedule::Windows windows = schedule_.windows(q_.extent(3).constant);
    Panel q(query_rows(), "q_tile", type_, windows.q, spread_);
    Panel k(live_keys(k_), "k_tile", type_, windows.k, spread_);
    Panel v(live_keys(v_), "v_tile", type_, windows.v, spread_);
    builder_.region("load q", [&] { q.fill(first_row_, 0, 0); });
    q.look_at(first_row_, 0, 0);
    for (uint32_t d = 0; schedule_.hold && d < windows.q.cols; d += schedule_.depth())
      held_.push_back(q.fragment(Role::a, schedule_.rows, schedule_.depth(), team_row_, d));

    const Var largest = builder_.var(fill(builder_, rows_type_, -kInfinity), "largest");
    const Var total = builder_.var(fill(builder_, rows_type_, 0), "total");
    const Var output = builder_.var(fill(builder_, output_type_, 0), "output");
    const auto [first_key, end_key] = keys_of_this_split();
    const Pipeline pipeline{first_key, end_key, schedule_.keys, windows.k.stages,
                            schedule_.matrix ? Prefetch::next_round : Prefetch::none};
    pipeline.run(
        [&](Expr key, Expr stage) {
          builder_.region("load k", [&] { k.fill(key, 0, stage); });
          builder_.region("load v", [&] { v.fill(key, first_value_, stage); });
        },
        [&](Expr key, Expr stage) {
          k.look_at(key.named("key"), 0, stage);
          v.look_at(key, first_value_, stage);
          Expr weights;
          builder_.region("scores", [&] { weights = logits(products(q, k, windows.k.cols), key); });
          builder_.region("softmax",
                          [&] { weights = advance_softmax(weights, largest, total, output); });
          builder_.region("values", [&] { output.set(add_values(weights, v, output.get())); });
        });

    builder_.region("store", [&] { store(largest.get(), total.get(), output.get()); });
    return builder_.finish();
  }

 private:
  static Spread spread_of(const FlashSchedule& schedule) {
    if (schedule.matrix) return {schedule.down, schedule.across, 2, 2};
    return {schedule.down, schedule.across,
            std::gcd(std::gcd(schedule.keys, schedule.values) / schedule.across,
                     schedule.stages != 0 ? 4U : 8U)};
  }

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
  Expr last_query() const {
    return query_of(nearest_row(first_row_ + (schedule_.rows * schedule_.teams - 1)));
  }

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
    const Expr end = scoring_.visible(last_query(), key_count_).second;
    const Expr first = min(scoring_.visible(query_of(first_row_), key_count_).first, end) /
                       schedule_.keys * schedule_.keys;
    if (schedule_.splits == 1) return {first, end};
    const Expr share = ceil_div(end - first, schedule_.keys * schedule_.splits) * schedule_.keys;
    const Expr start = first + split_ * share;
    return {start, min(start + share, end)};
  }

  Expr products(const Panel& q, const Panel& k, uint32_t padded_head) {
    const Var sums = builder_.var(fill(builder_, scores_type_, 0), "score");
    const auto add = [&](Expr queries, Expr d) {
      const Expr keys = k.fragment(Role::b, queries.type().cols, schedule_.keys, 0, d, true);
      sums.set(multiply_add(queries, keys, sums.get()));
    };
    const uint32_t depth = schedule_.depth();
    const auto add_from_panel = [&](Expr d, uint32_t step) {
      add(q.fragment(Role::a, schedule_.rows, step, team_row_, d), d);
    };
    if (schedule_.hold) {
      for (size_t i = 0; i < held_.size(); ++i) add(held_[i], i * depth);
    } else if (schedule_.matrix && padded_head != 0) {
      add_from_panel(0, padded_head);
    } else {
      const uint32_t step =
          schedule_.stages != 0 ? depth : std::max(q_.extent(3).common_run(32), depth);
      builder_.loop(0, q_.extent(3).value, step,
                    [&](Expr d) { add_from_panel(d.named("d"), step); });
    }
    return sums.get();
  }

  Expr logits(Expr products, Expr first_key) {
    const auto site = [&](const Site& at) {
      const Expr row = nearest_row(row_at(at));
      return ScoreSite{batch_, head_of(row), query_of(row), first_key + at.col()};
    };
    const Var logits =
        builder_.var(generate(builder_, scores_type_,
                              [&](const Site& at) {
                                return scoring_.visible_logit(at(products), site(at), key_count_);
                              }),
                     "logit");
    // Only a tile on the edge of what its queries see pays for comparing each key.
    const Expr on_edge =
        first_key < scoring_.visible(last_query(), key_count_).first ||
        scoring_.visible(query_of(first_row_), key_count_).second < first_key + schedule_.keys;
    builder_.if_(on_edge, [&] {
      const Expr all = logits.get();
      logits.set(generate(builder_, scores_type_, [&](const Site& at) {
        return scoring_.hide_invisible(at(all), site(at), key_count_);
      }));
    });
    return logits.get();
  }

  /// Takes a tile of logits into the running state, and gives their weights under its new maximum.
  Expr advance_softmax(Expr logits, const Var& largest, const Var& total, const Var& output) {
    const Expr old_max = largest.get();
    const Expr old_total = total.get();
    const Expr old_output = output.get();
    const Expr tile_max = row_max(logits);
    const Expr new_max = generate(builder_, rows_type_,
                                  [&](const Site& at) { return max(at(old_max), at(tile_max)); });
    const Expr decay = generate(builder_, rows_type_, [&](const Site& at) {
      return SoftmaxState{at(new_max)}.weight(at(old_max));
    });
    const Expr weights = generate(builder_, scores_type_, [&](const Site& at) {
      if (boost_ == 1) return SoftmaxState{at(new_max)}.weight(at(logits));
      // In the exponent the boost costs no instruction.
      const Expr below = at(logits) - select(at(new_max) == -kInfinity, 0.0F, at(new_max));
      return exp2(fma(below, std::numbers::log2e, std::log2(boost_)));
    });
    const Expr tile_total = row_sum(weights);
    largest.set(new_max);
    total.set(generate(builder_, rows_type_, [&](const Site& at) {
      return fma(at(old_total), at(decay), at(tile_total));
    }));
    output.set(generate(builder_, output_type_,
                        [&](const Site& at) { return at(old_output) * at(decay); }));
    return weights;
  }

  Expr add_values(Expr weights, const Panel& v, Expr sums) {
    const uint32_t step = std::min(schedule_.keys, schedule_.depth());
    for (uint32_t key = 0; key < schedule_.keys; key += step) {
      const Expr values = v.fragment(Role::b, step, schedule_.values, key, 0);
      const Expr wide = as_a(weights, key, step);
      const Expr narrow = generate(builder_, Type::fragment(Role::a, type_, schedule_.rows, step),
                                   [&](const Site& at) { return cast(type_, at(wide)); });
      sums = multiply_add(narrow, values, sums);
    }
    return sums;
  }

  void store(Expr largest, Expr total, Expr output) {
    for (Expr* sums : {&total, &output})
      *sums = generate(builder_, sums->type(),
                       [&](const Site& at) { return at(*sums) * (1 / boost_); });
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
  Scalar type_;  ///< Of the products' operands.
  double boost_;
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
