// The recurrence a token at a time. The state's columns do not depend on each other, so a few lanes
// keep some of them in registers, and memory sees the state once each way.
#include <numeric>

#include "heddle/ops/schedules.hpp"
#include "recurrent/recurrence.hpp"

namespace heddle::ops::recurrent {

StepSchedule StepSchedule::from(const Schedule& schedule, const RecurrenceSizes& sizes) {
  constexpr int64_t kMostHeld = 512;
  const uint32_t threads = power_of_two(schedule, "threads", 1024);
  const StepSchedule steps{
      threads, power_of_two(schedule, "lanes", threads),
      uint32_t(std::gcd(power_of_two(schedule, "run", 4), sizes.values.divisor()))};
  if (const int64_t held = divide_up(sizes.keys, steps.lanes) * steps.run; held > kMostHeld)
    reject("a lane would hold {} values of the state, and the limit is {}", held, kMostHeld);
  return steps;
}

/// A lane's part of the state: some runs of keys, by one run of columns.
class HeldState {
 public:
  HeldState(const Head& head, const StepSchedule& schedule, Expr first_col)
      : head_(head),
        builder_(head.builder),
        schedule_(schedule),
        width_(std::gcd(head.sizes.keys,
                        std::clamp(std::bit_floor(head.sizes.keys / schedule.lanes), 1U, 4U))),
        lane_(builder_.local_index() % schedule.lanes),
        col_(first_col + builder_.local_index() / schedule.lanes * schedule.run),
        exists_(col_ < Extent::of(builder_, head.sizes.values).value) {
    for (int64_t key = 0;
         key < divide_up(head.sizes.keys, int64_t{schedule.lanes} * width_) * width_; ++key) {
      std::vector<Var>& row = held_.emplace_back();
      for (uint32_t col = 0; col < schedule.run; ++col) row.push_back(builder_.var(0.0F, "state"));
    }
  }

  void load(const Source& from) const {
    each_stored_run([&](const Coords& at, const std::vector<Var>& run) {
      const std::vector<Expr> values = from.load(at, uint32_t(run.size()));
      for (size_t i = 0; i < run.size(); ++i) run[i].set(values[i]);
    });
  }

  void store(const Sink& to) const {
    each_stored_run([&](const Coords& at, const std::vector<Var>& run) {
      std::vector<Expr> values;
      for (const Var& value : run) values.push_back(value.get());
      to.store(at, values);
    });
  }

  void take_tokens() const {
    const Source queries = head_.queries().as(f32);
    const Source keys = head_.keys().as(f32);
    const Source values = head_.values();
    const Source gates = head_.gates();
    const std::optional<Source> strengths =
        head_.sizes.is_delta ? std::optional(head_.strengths()) : std::nullopt;
    const Sink outputs = head_.outputs();
    each_token([&](Expr token) {
      const std::vector<Expr> k = own_keys(keys, token);
      const std::vector<Expr> q = own_keys(queries, token);
      const Expr decay = exp(gates.at({token, 0}));
      std::vector<Expr> results = values.load({token, select(exists_, col_, 0)}, schedule_.run);
      for (uint32_t col = 0; col < schedule_.run; ++col) {
        Expr update = results[col];
        if (strengths) update = strengths->at({token, 0}) * (update - decay * times(k, col));
        for (size_t key = 0; key < held_.size(); ++key)
          held_[key][col].set(fma(k[key], update, held_[key][col].get() * decay));
        results[col] = times(q, col);
      }
      builder_.if_(exists_ && lane_ == 0, [&] { outputs.store({token, col_}, results); });
    });
  }

 private:
  /// A CPU runs a workgroup's subgroups one after another. Barriers make them take turns, so that
  /// they find the tokens in its cache.
  void each_token(const Builder::IndexBody& body) const {
    constexpr uint32_t kTurn = 32;
    const Expr length = head_.sequence.length;
    if (!head_.context.target.cpu_class) return builder_.loop(0, length, 1, body, Unroll::never);
    builder_.loop(
        0, length, kTurn,
        [&](Expr first) {
          builder_.barrier();
          builder_.loop(first, min(first + kTurn, length), 1, body, Unroll::never);
        },
        Unroll::never);
  }

  Expr key_at(size_t index) const {
    return (lane_ + index / width_ * schedule_.lanes) * width_ + index % width_;
  }

  std::vector<Expr> own_keys(const Source& rows, Expr token) const {
    std::vector<Expr> own;
    for (size_t index = 0; index < held_.size(); index += width_)
      std::ranges::copy(rows.load_padded({token, key_at(index)}, width_), std::back_inserter(own));
    return own;
  }

  /// A column of the state times a vector, over all its lanes.
  Expr times(const std::vector<Expr>& vector, uint32_t col) const {
    Expr sum = vector[0] * held_[0][col].get();
    for (size_t key = 1; key < held_.size(); ++key)
      sum = fma(vector[key], held_[key][col].get(), sum);
    return reduce_add(sum, schedule_.lanes);
  }

  void each_stored_run(
      const std::function<void(const Coords&, const std::vector<Var>&)>& body) const {
    for (size_t first = 0; first < held_.size(); first += width_) {
      builder_.if_(head_.sequence.has_slot && exists_ && key_at(first) < head_.sizes.keys, [&] {
        if (head_.sizes.is_delta) {
          for (size_t key = first; key < first + width_; ++key)
            body({key_at(key), col_}, held_[key]);
          return;
        }
        for (uint32_t col = 0; col < schedule_.run; ++col) {
          std::vector<Var> run;
          for (size_t key = first; key < first + width_; ++key) run.push_back(held_[key][col]);
          body({col_ + col, key_at(first)}, run);
        }
      });
    }
  }

  const Head& head_;
  Builder& builder_;
  StepSchedule schedule_;
  uint32_t width_;  ///< Of a run of keys.
  Expr lane_, col_, exists_;
  std::vector<std::vector<Var>> held_;
};

void step_columns(const Head& head, const StepSchedule& schedule, Expr first_col) {
  const auto [from, to] = head.state();
  const HeldState state(head, schedule, first_col);
  state.load(from);
  state.take_tokens();
  state.store(to);
}

Program step_through(const BuildContext& context, const std::string& name) {
  const StepSchedule schedule = StepSchedule::from(context.schedule, RecurrenceSizes(context.call));
  Builder builder(name, {schedule.threads});
  const Head head(context, builder);
  builder.grid(ceil_div(Extent::of(builder, head.sizes.values).value, schedule.cols()));
  const Expr col = builder.group_id(0) * schedule.cols();
  step_columns(head, schedule, col);
  head.clear_idle_rows(col, schedule.cols());
  return builder.finish();
}

}  // namespace heddle::ops::recurrent
