// Attention as one pass over the keys with a running softmax, so no score reaches memory. When the
// keys are split among workgroups, a second kernel merges their states.
#include <numbers>
#include <numeric>

#include "heddle/ops/arithmetic.hpp"
#include "heddle/ops/attention.hpp"
#include "heddle/ops/operands.hpp"
#include "heddle/ops/tile_loader.hpp"
#include "loops/flash_merge.hpp"
#include "loops/flash_redo.hpp"
#include "loops/flash_schedule.hpp"
#include "loops/flash_sequence.hpp"
#include "loops/narrowing.hpp"

namespace heddle {
namespace {

using namespace ops;

const char* name_of(const OpCall& call) {
  return is_paged(call) ? "nn.paged_attention" : "nn.flash_attention";
}

/// What a row's products are multiplied by on their way into exp2. Past 2²² the rounding of
/// `largest` · `rate` could overflow a weight, and an f32 logit has no fraction left to lose. There
/// the rate shrinks to about 2²² / `largest`, which negating the exponent gives.
Expr limited_rate(Expr rate, Expr largest) {
  constexpr uint32_t kExponents = (2 * 127 + 22U) << 23;
  return bitcast(f32, min(bitcast(u32, rate), kExponents - bitcast(u32, abs(largest))));
}

class FlashLoop {
 public:
  FlashLoop(const BuildContext& context, const FlashSchedule& schedule, const ScoreHookMaker& hook)
      : target_(context.target),
        schedule_(schedule),
        builder_(name_of(context.call), {schedule.threads()}),
        q_(context.source(builder_, "q")),
        k_(context.source(builder_, "k")),
        v_(context.source(builder_, "v")),
        sequence_(Sequence::of(context, builder_,
                               {schedule.rows * schedule.warps, schedule.keys,
                                ceil_div(v_.extent(-1).value, schedule.values) * schedule.splits,
                                schedule.stages > 1})),
        scoring_(context, builder_, sequence_->queries, sequence_->capacity, hook),
        type_(schedule.matrix ? product_type(context.call) : f32),
        narrow_q_(q_, type_, Narrowing::Boost::fixed),
        narrow_k_(k_, type_, Narrowing::Boost::fixed),
        narrow_v_(v_, type_, Narrowing::Boost::fixed),
        late_scale_(schedule.matrix ? scoring_.plain_scale() : Expr{}),
        boost_(type_ == f16 ? kWeightBoost : 1),
        layout_(layout_of(schedule)),
        scores_type_(Type::fragment(Role::accumulator, f32, schedule.rows, schedule.keys)),
        output_type_(Type::fragment(Role::accumulator, f32, schedule.rows, schedule.values)),
        rows_type_(Type::fragment(Role::rows, f32, schedule.rows, 1)) {
    set_spread(builder_, layout_);
    place_workgroup();
    if (schedule.splits > 1) {
      partials_.emplace(context, builder_, schedule.splits, Access::write);
    } else {
      sinks_ = optional_source(context, builder_, "sinks");
      y_ = context.sink(builder_);
    }
  }

  Program run() {
    builder_.if_(sequence_->has_rows, [&] { attend(); });
    return builder_.finish();
  }

 private:
  void attend() {
    const FlashSchedule::Stagings stagings = choose_stagings();
    TileLoader q(query_rows(), "q_tile", type_, stagings.q, layout_);
    TileLoader k(tile_of(narrow_k_, 0), "k_tile", type_, stagings.k, layout_);
    TileLoader v(tile_of(narrow_v_, 0), "v_tile", type_, stagings.v, layout_);
    const auto move_to = [&](Expr key) {
      k.take_from(tile_of(narrow_k_, key),
                  [this, key](Expr row) { return sequence_->is_fresh(key, row); });
      // A key that is missing or out of view has a weight of 0, which would not hide a NaN.
      v.take_from(tile_of(narrow_v_, key), [this, key](Expr row) {
        return builder_.constant(boolean, sequence_->has_key(key, row)) &&
               sequence_->is_fresh(key, row) && scoring_.is_in_view(row + key, key_count_);
      });
    };
    builder_.region("load q", [&] { q.fill(first_row_, 0, 0); });
    if (stagings.q.stages != 0 && stagings.k.stages == 0) builder_.barrier();
    q.look_at(first_row_, 0, 0);
    for (uint32_t d = 0; schedule_.hold && d < stagings.q.cols; d += step_over(stagings.q.cols))
      held_.push_back(
          q.fragment(Role::a, schedule_.rows, step_over(stagings.q.cols), warp_row_, d));

    const Var largest = builder_.var(fill(builder_, rows_type_, -kInfinity), "largest");
    const Var total = builder_.var(fill(builder_, rows_type_, 0), "total");
    const Var output = builder_.var(fill(builder_, output_type_, 0), "output");
    const auto [first_key, end_key] = keys_of_this_split();
    const PipelinedLoop pipeline{first_key, end_key, schedule_.keys, stagings.k.stages,
                                 schedule_.matrix ? Prefetch::next_round : Prefetch::none};
    pipeline.run(
        [&](Expr key, Expr stage) {
          move_to(key);
          builder_.region("load k", [&] { k.fill(0, 0, stage); });
          builder_.region("load v", [&] { v.fill(0, first_value_, stage); });
        },
        [&](Expr key, Expr stage) {
          move_to(key.named("key"));
          k.look_at(0, 0, stage);
          v.look_at(0, first_value_, stage);
          builder_.if_(sequence_->has_tile(key), [&] {
            Expr weights;
            builder_.region("scores",
                            [&] { weights = logits(products(q, k, stagings.k.cols), key); });
            builder_.region("softmax",
                            [&] { weights = advance_softmax(weights, largest, total, output); });
            builder_.region("values", [&] { output.set(add_values(weights, v, output.get())); });
          });
        });

    Attended result = normalised(largest.get(), total.get(), output.get());
    if (may_overflow())
      builder_.region("redo", [&] { result = redone(result, pipeline.start, pipeline.end); });
    builder_.region("store", [&] { store(result); });
  }

  /// Queries that are computed, as by rope, get a tile if nothing else would keep them.
  FlashSchedule::Stagings choose_stagings() const {
    const int64_t head = q_.extent(-1).constant;
    FlashSchedule::Stagings stagings = schedule_.stagings(head);
    if (q_.is_plain() || schedule_.hold || schedule_.stages != 0 || head <= 0) return stagings;
    FlashSchedule staged = schedule_;
    staged.stages = 1;
    const TileLoader::Staging q = staged.stagings(head).q;
    // Emulated shuffles take a word for each invocation.
    if (q.bytes(type_) + 4 * schedule_.threads() <= target_.max_workgroup_bytes) stagings.q = q;
    return stagings;
  }

  static Spread layout_of(const FlashSchedule& schedule) {
    if (schedule.matrix) return {schedule.down, schedule.across, 2, 2};
    return {schedule.down, schedule.across,
            std::gcd(std::gcd(schedule.keys, schedule.values) / schedule.across,
                     schedule.stages != 0 ? 4U : 8U)};
  }

  void place_workgroup() {
    row_count_ = sequence_->queries * sequence_->group;
    split_ = (builder_.group_id(1) % schedule_.splits).named("split");
    first_value_ =
        (builder_.group_id(1) / schedule_.splits * schedule_.values).named("first_value");
    first_row_ = sequence_->first_row;
    warp_row_ = (team_index(builder_) * schedule_.rows).named("team_row");
    key_count_ = sequence_->key_count;
  }

  Expr head_of(Expr row) const {
    return sequence_->kv_head * sequence_->group + row % sequence_->group;
  }
  Expr query_of(Expr row) const { return row / sequence_->group; }
  Coords place_of(Expr row, std::initializer_list<Expr> inner) const {
    return followed_by(sequence_->place(head_of(row), query_of(row)), inner);
  }
  Expr row_at(const Site& at) const { return first_row_ + warp_row_ + at.row(); }
  Expr nearest_row(Expr row) const { return min(row, row_count_ - 1); }
  ScoreSite site_of(const Site& at, Expr key) const {
    const Expr row = nearest_row(row_at(at));
    return {sequence_->batch, head_of(row), query_of(row), key};
  }
  Expr last_query() const {
    return query_of(nearest_row(first_row_ + (schedule_.rows * schedule_.warps - 1)));
  }

  Source query_rows() const {
    return narrow_q_.source().view(
        {{row_count_}, q_.extent(-1)},
        [this](const Coords& at) { return place_of(at[0], {at[1]}); }, true);
  }

  Source tile_of(const Narrowing& narrowing, Expr first_key) {
    const Source cache = narrowing.source();
    return cache.view(
        {Extent::of(builder_, schedule_.keys), cache.extent(-1)},
        [this, first_key](const Coords& at) {
          return followed_by(sequence_->slot(first_key, at[0]), {at[1]});
        },
        true);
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

  /// How much of a product's depth each multiply-add takes. Warpgroups wait only after all of it.
  uint32_t step_over(uint32_t depth) const {
    return schedule_.warpgroups ? depth : std::min(depth, schedule_.depth());
  }

  Expr products(const TileLoader& q, const TileLoader& k, uint32_t padded_head) {
    const Var accumulator = builder_.var(fill(builder_, scores_type_, 0), "score");
    const auto add = [&](Expr queries, Expr d) {
      const Expr keys = k.fragment(Role::b, queries.type().cols, schedule_.keys, 0, d, true);
      accumulator.set(multiply_add(queries, keys, accumulator.get()));
    };
    const uint32_t depth = schedule_.depth();
    const auto add_from_loader = [&](Expr d, uint32_t step) {
      add(q.fragment(Role::a, schedule_.rows, step, warp_row_, d), d);
    };
    if (schedule_.hold) {
      for (size_t i = 0; i < held_.size(); ++i) add(held_[i], i * depth);
    } else if (schedule_.matrix && padded_head != 0) {
      add_from_loader(0, padded_head);
    } else {
      const uint32_t step =
          schedule_.stages != 0 ? depth : std::max(q_.extent(-1).common_run(32), depth);
      builder_.loop(0, q_.extent(-1).value, step,
                    [&](Expr d) { add_from_loader(d.named("d"), step); });
    }
    const Expr all = accumulator.get();
    if (!rounds_scores()) return all;
    // An overflow has to show in the output, and -inf or a cap would hide it.
    return generate(builder_, scores_type_, [&](const Site& at) {
      return select(is_finite(at(all)), narrow_q_.restore(narrow_k_.restore(at(all))), NAN);
    });
  }

  Expr logits(Expr products, Expr first_key) {
    const auto site = [&](const Site& at) { return site_of(at, first_key + at.col()); };
    const Var logits =
        builder_.var(generate(builder_, scores_type_,
                              [&](const Site& at) {
                                if (!late_scale_.empty()) return at(products);
                                return scoring_.visible_logit(at(products), site(at), key_count_);
                              }),
                     "logit");
    // Only a tile on the edge of what its queries see pays for comparing each key.
    const Expr on_edge =
        first_key < scoring_.visible(last_query(), key_count_).first ||
        scoring_.visible(query_of(first_row_), key_count_).second < first_key + schedule_.keys;
    builder_.if_(on_edge || !builder_.constant(boolean, sequence_->has_all_keys(first_key)), [&] {
      const Expr all = logits.get();
      logits.set(generate(builder_, scores_type_, [&](const Site& at) {
        const Expr logit = scoring_.hide_invisible(at(all), site(at), key_count_);
        return select(sequence_->has_key(first_key, at.col()), logit, -kInfinity);
      }));
    });
    return logits.get();
  }

  static Expr finite(Expr largest) { return select(largest == -kInfinity, 0.0F, largest); }
  Expr rate_under(Expr largest) const {
    return limited_rate(late_scale_ * std::numbers::log2e, finite(largest));
  }

  Expr decay_of(Expr old_max, Expr new_max) const {
    if (late_scale_.empty()) return SoftmaxState{new_max}.weight(old_max);
    return exp2((old_max - finite(new_max)) * rate_under(new_max));
  }

  /// In the exponent the boost costs no instruction.
  Expr weight(Expr logit, Expr largest) const {
    if (!late_scale_.empty()) {
      const Expr rate = rate_under(largest);
      return exp2(fma(logit, rate, fma(-finite(largest), rate, std::log2(boost_))));
    }
    if (boost_ == 1) return SoftmaxState{largest}.weight(logit);
    return exp2(fma(logit - finite(largest), std::numbers::log2e, std::log2(boost_)));
  }

  /// Takes a tile of logits into the running state, and gives their weights under its new maximum.
  Expr advance_softmax(Expr logits, const Var& largest, const Var& total, const Var& output) {
    const Expr old_max = largest.get();
    const Expr old_total = total.get();
    const Expr old_output = output.get();
    const Expr tile_max = row_max(logits);
    const Expr new_max = generate(builder_, rows_type_,
                                  [&](const Site& at) { return max(at(old_max), at(tile_max)); });
    const Expr decay = generate(builder_, rows_type_,
                                [&](const Site& at) { return decay_of(at(old_max), at(new_max)); });
    const Expr weights = generate(builder_, scores_type_,
                                  [&](const Site& at) { return weight(at(logits), at(new_max)); });
    const Expr tile_total = row_sum(weights);
    largest.set(new_max);
    total.set(generate(builder_, rows_type_, [&](const Site& at) {
      return fma(at(old_total), at(decay), at(tile_total));
    }));
    output.set(scaled(old_output, decay));
    return weights;
  }

  Expr add_values(Expr weights, const TileLoader& v, Expr accumulator) {
    const uint32_t step = step_over(schedule_.keys);
    for (uint32_t key = 0; key < schedule_.keys; key += step) {
      const Expr values = v.fragment(Role::b, step, schedule_.values, key, 0);
      const Expr wide = as_a(weights, key, step);
      const Expr narrow = generate(builder_, Type::fragment(Role::a, type_, schedule_.rows, step),
                                   [&](const Site& at) { return cast(type_, at(wide)); });
      accumulator = multiply_add(narrow, values, accumulator);
    }
    return accumulator;
  }

  Attended normalised(Expr largest, Expr total, Expr output) {
    const Expr factors = generate(builder_, rows_type_, [&](const Site& at) {
      return narrow_v_.restore(SoftmaxState{at(largest), at(total)}.inverse_sum());
    });
    if (!late_scale_.empty())
      largest =
          generate(builder_, rows_type_, [&](const Site& at) { return at(largest) * late_scale_; });
    return {
        largest,
        generate(builder_, rows_type_, [&](const Site& at) { return at(total) * (1 / boost_); }),
        scaled(output, factors)};
  }

  Expr scaled(Expr output, Expr factors) {
    return generate(builder_, output_type_,
                    [&](const Site& at) { return at(output) * at(factors); });
  }

  bool rounds_scores() const { return type_ != f32 && (narrow_q_.rounds() || narrow_k_.rounds()); }
  /// Whether a result may not be finite where the plain formula's is.
  bool may_overflow() const { return rounds_scores() || v_.type() != f16 || scoring_.hides_keys(); }

  Attended redone(const Attended& quick, Expr first_key, Expr end_key) const {
    return redo_attention({*sequence_, scoring_, q_, k_, v_,
                           [this](const Site& at, Expr key) { return site_of(at, key); }, first_key,
                           end_key, first_value_, schedule_.keys, layout_.run},
                          quick);
  }

  void store(const Attended& result) {
    if (y_ && !sinks_) return store_rows(*y_, result.mean);
    if (y_) {
      const Expr shares = generate(builder_, rows_type_, [&](const Site& at) {
        const SoftmaxState keys{at(result.largest), at(result.total)};
        return share_of(keys, with_sink(keys, sinks_, head_of(row_at(at))));
      });
      return store_rows(*y_, scaled(result.mean, shares));
    }
    store_rows(partials_->outputs.sink(), result.mean);
    visit(builder_, rows_type_, {}, [&](const Site& at) {
      const Expr row = row_at(at);
      const std::array state = {at(result.largest), at(result.total)};
      builder_.if_(first_value_ == 0, [&] {
        partials_->states.sink().store_clipped(place_of(row, {split_, 0}), state);
      });
    });
  }

  void store_rows(const Sink& to, Expr output) {
    visit(builder_, output_type_, {layout_.run}, [&](const Site& at) {
      const Expr column = first_value_ + at.col();
      const Coords coords =
          y_ ? place_of(row_at(at), {column}) : place_of(row_at(at), {split_, column});
      std::vector<Expr> values;
      for (uint32_t i = 0; i < layout_.run; ++i) values.push_back(at(output, i));
      to.store_clipped(coords, values);
    });
  }

  const Target& target_;
  FlashSchedule schedule_;
  Builder builder_;
  Source q_, k_, v_;
  std::unique_ptr<Sequence> sequence_;
  Scoring scoring_;
  Scalar type_;  ///< Of the products' operands.
  Narrowing narrow_q_, narrow_k_, narrow_v_;
  /// If not empty, logits and their maximum are kept unscaled, and this joins exp2's multiply-add.
  Expr late_scale_;
  double boost_;
  Spread layout_;
  Type scores_type_, output_type_, rows_type_;
  std::optional<Partials> partials_;  ///< If the keys are split, and otherwise the next two.
  std::optional<Sink> y_;
  std::optional<Source> sinks_;
  Expr row_count_, split_, first_value_, first_row_, warp_row_, key_count_;
  std::vector<Expr> held_;
};

}  // namespace

std::vector<Program> flash_attention(const BuildContext& context, const ScoreHookMaker& hook) {
  const FlashSchedule schedule = FlashSchedule::from(context.schedule, context.call);
  std::vector<Program> programs = {FlashLoop(context, schedule, hook).run()};
  if (schedule.splits > 1)
    programs.push_back(merge_splits(context, name_of(context.call), schedule.splits));
  return programs;
}

}  // namespace heddle
