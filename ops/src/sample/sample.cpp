// A workgroup samples one row. `top_k` and `top_p` each keep the tokens down to some place in the
// order of their logits, which is found a byte at a time, with no sort.
#include <cfloat>

#include "builtin.hpp"
#include "heddle/ir/profile.hpp"
#include "heddle/ops/rows.hpp"
#include "heddle/ops/schedules.hpp"
#include "loops/order.hpp"
#include "sample/mass.hpp"

namespace heddle::ops::sample {

Schedule whole_workgroup(Schedule schedule) {
  schedule.settings.insert(schedule.settings.end(), {{"lanes", schedule["threads"]}, {"hold", 0}});
  return schedule;
}

class Sampler {
 public:
  Sampler(const BuildContext& context, Builder& builder)
      : context_(context),
        builder_(builder),
        logits_(
            context.source(builder, "logits")
                .as(f32)
                .map(f32, [](Expr logit,
                             const Coords&) { return select(is_nan(logit), -kInfinity, logit); })),
        tokens_(logits_.extent(1).value),
        row_(logits_, whole_workgroup(context.schedule)),
        bins_(builder),
        cut_(builder.var(units(0).packed(), "cut")),
        least_weight_(builder.var(0.0F, "least_weight")) {}

  void run() {
    const Var best = builder_.var(0U, "best");
    each_token([&](Expr logit, Expr) { best.set(max(best.get(), key_of(logit))); });
    top_ = value_of_key(f32, reduce_max(best.get(), row_.lanes));
    const Expr given = of_row("temperature", f32);
    const Expr is_greedy = !(given >= FLT_MIN);
    temperature_ = select(is_greedy, 1, min(given, FLT_MAX));

    const Expr k = select(is_greedy, 1, bitcast(u32, of_row("top_k", i32)));
    builder_.if_(k != 0 && k < tokens_, [&] { keep_best(k, best.get()); });
    const Expr p = of_row("top_p", f32);
    builder_.if_(p < 1, [&] { keep_likeliest(max(p, 0)); });
    least_weight_.set(min(max(of_row("min_p", f32), least_weight_.get()), 1));
    const Expr token = draw(min(max(of_row("u", f32), 0), 1));
    const Sink y = context_.sink(builder_);
    builder_.if_(row_.is_first_lane, [&] { y.store({row_.row}, {&token, 1}); });
  }

 private:
  using MassOf = std::function<Mass(Expr logit, Expr col)>;

  Mass units(Expr count) const {
    return {builder_.constant(u32, 0), builder_.constant(u32, count)};
  }

  Expr of_row(std::string_view name, Scalar type) const {
    if (!context_.call.has(name))
      return builder_.constant(type, context_.call.attributes.real(name));
    return context_.source(builder_, name).as(type).broadcast({logits_.extent(0)}).at({row_.row});
  }

  void each_token(const std::function<void(Expr logit, Expr col)>& body) const {
    row_.each_vector([&](Expr first, const std::vector<Expr>& run) {
      for (size_t i = 0; i < run.size(); ++i) body(run[i], first + i);
    });
  }

  /// As 64 bits, which are larger for a likelier token, and then for an earlier one.
  Mass rank_of(Expr logit, Expr col) const {
    return {key_of(logit), (tokens_ - 1 - col) << leading_zeros((tokens_ - 1) | 1)};
  }

  Expr is_kept(Expr logit, Expr col) const {
    return !(rank_of(logit, col) < Mass::unpacked(cut_.get()));
  }

  Mass mass_of(Expr logit, Expr col) const {
    const Expr weight = select(logit == top_, 1, exp((logit - top_) / temperature_));
    return Mass::of(select(is_kept(logit, col) && weight >= least_weight_.get(), weight, 0));
  }

  void keep_best(Expr k, Expr lanes_best) const {
    // The least of the best of k groups is no better than the k-th, and few tokens reach it.
    const uint32_t groups = std::min(row_.lanes, Histogram::kBins);
    const Memory bests = builder_.shared("bests", u32, groups);
    builder_.if_(k <= groups, [&] {
      builder_.if_(row_.lane < k, [&] { bests.store(row_.lane, 0); });
      builder_.barrier();
      bests.atomic(Atomic::max, row_.lane % k, lanes_best);
      builder_.barrier();
      const Var least = builder_.var(UINT32_MAX, "least");
      builder_.loop(0, k, 1, [&](Expr group) { least.set(min(least.get(), bests.load(group))); });
      cut_.set(Mass{least.get(), builder_.constant(u32, 0)}.packed());
    });
    cut_at(units(k), [&](Expr logit, Expr col) { return units(cast(u32, is_kept(logit, col))); });
  }

  void keep_likeliest(Expr share) const {
    const Mass total = fill_by_place(builder_.constant(u32, 0), tokens_);
    // Lighter tokens together weigh less than what is left out, so few need be counted.
    least_weight_.set(max(1 - share - 0x1p-20, 0) * total.weight() / cast(f32, tokens_));
    cut_at(within(Mass::of(total.weight() * share), total),
           std::bind_front(&Sampler::mass_of, this));
  }

  Mass within(const Mass& wanted, const Mass& total) const {
    return total.where(total < wanted, units(1).where(wanted < units(1), wanted));
  }

  /// Keeps the fewest likeliest tokens whose masses reach `amount`.
  void cut_at(const Mass& amount, const MassOf& mass) const {
    constexpr uint32_t kLast = Histogram::kBins - 1;
    const Var wanted = builder_.var(amount.packed(), "wanted");
    const Var known = builder_.var(units(0).packed(), "known");
    const Var bits_left = builder_.var(64U, "bits_left");
    builder_.while_([&] { return bits_left.get() != 0; },
                    [&] {
                      const Expr is_high = bits_left.get() > 32;
                      const Expr shift = (bits_left.get() - 8) % 32;
                      const Mass prefix = Mass::unpacked(known.get());
                      bins_.fill([&] {
                        each_token([&](Expr logit, Expr col) {
                          const Mass rank = rank_of(logit, col);
                          const Expr digit =
                              select(is_high, rank.high ^ prefix.high, rank.low ^ prefix.low) >>
                              shift;
                          builder_.if_(digit <= kLast && (is_high || rank.high == prefix.high),
                                       [&] { bins_.add(kLast - digit, mass(logit, col)); });
                        });
                      });
                      const Histogram::Found found = bins_.find(Mass::unpacked(wanted.get()));
                      const Expr bits = (kLast - found.bin) << shift;
                      known.set(Mass{prefix.high | bits, prefix.low}
                                    .where(is_high, {prefix.high, prefix.low | bits})
                                    .packed());
                      wanted.set(found.wanted.packed());
                      bits_left.set(select(found.is_all_wanted, 0, bits_left.get() - 8));
                    });
    cut_.set(
        select(Mass::unpacked(cut_.get()) < Mass::unpacked(known.get()), known.get(), cut_.get()));
  }

  /// Each bin takes a stretch of these tokens, which its lanes add up by themselves.
  Mass fill_by_place(Expr first, Expr count) const {
    const uint32_t sharers = std::max(row_.lanes / Histogram::kBins, 1U);
    const Expr stretch = ceil_div(count, Histogram::kBins);
    return bins_.fill([&] {
      builder_.loop(
          row_.lane / sharers, Histogram::kBins, row_.lanes / sharers,
          [&](Expr bin) {
            const Var sum = builder_.var(units(0).packed(), "sum");
            const Expr end = first + min((bin + 1) * stretch, count);
            builder_.loop(first + bin * stretch + row_.lane % sharers, end, sharers, [&](Expr col) {
              sum.set(
                  (Mass::unpacked(sum.get()) + mass_of(logits_.at({row_.row, col}), col)).packed());
            });
            bins_.add(bin, Mass::unpacked(sum.get()));
          },
          Unroll::never);
    });
  }

  Expr draw(Expr u) const {
    const Var first = builder_.var(0U, "first");
    const Var count = builder_.var(tokens_, "count");
    const Var wanted = builder_.var(units(0).packed(), "wanted");
    builder_.while_([&] { return count.get() > 1; },
                    [&] {
                      const Mass total = fill_by_place(first.get(), count.get());
                      const Mass at_first = within(Mass::of(total.weight() * u) + units(1), total);
                      const Histogram::Found found = bins_.find(
                          at_first.where(count.get() == tokens_, Mass::unpacked(wanted.get())));
                      const Expr stretch = ceil_div(count.get(), Histogram::kBins);
                      const Expr passed = min(found.bin * stretch, count.get() - 1);
                      first.set(first.get() + passed);
                      count.set(min(stretch, count.get() - passed));
                      wanted.set(found.wanted.packed());
                    });
    return first.get();
  }

  const BuildContext& context_;
  Builder& builder_;
  Source logits_;
  Expr tokens_;
  RowPasses row_;
  Histogram bins_;
  Var cut_;  ///< The least rank that is kept.
  Var least_weight_;
  Expr top_, temperature_;
};

std::vector<TensorType> infer(const OpCall& call, Constraints& needs) {
  const TensorType& logits = call.input("logits");
  require_floats(call, "logits");
  needs.require(
      logits.rank() == 2 ? at_most(1, logits.dim(1)) && at_most(logits.dim(1), kMostTokens) : false,
      "logits", fmt::format("[n,V], with V from 1 to {}", kMostTokens));
  require_vector(needs, "u", f32, logits.dim(0), "a number in [0,1) for each row of 'logits'");
  for (const std::string name : {"temperature", "top_k", "top_p", "min_p"}) {
    const bool is_count = name == "top_k";
    const double value =
        is_count ? double(call.attributes.integer(name)) : call.attributes.real(name);
    const double most = is_count ? kMaxDim : name == "temperature" ? FLT_MAX : 1;
    if (!(value >= 0 && value <= most))
      reject("{} is {}, and must be from 0 to {:.10g}", name, call.attributes.text(name), most);
    if (!call.has(name)) continue;
    const TensorType& given = call.input(name);
    needs.require((is_count ? is_index : is_float)(given.element.scalar()) &&
                      broadcasts_to(given.shape, {logits.dim(0)}),
                  name,
                  fmt::format("{}[{}], a value for each row of 'logits'", is_count ? "i32" : "f32",
                              to_string(logits.dim(0))));
  }
  return {{i32, {logits.dim(0)}}};
}

std::vector<Schedule> schedules(const OpCall& call, const Target& target) {
  const Profile profile = profile_of(target);
  const TensorType& logits = call.input("logits");
  const auto schedule = [&](uint32_t threads) {
    return Schedule{"rows", {{"threads", threads}, {"run", logits.element == f32 ? 4U : 8U}}};
  };
  return {schedule(covering(logits.dim(1).size / 16, profile.lanes, profile.largest_workgroup)),
          schedule(profile.lanes)};
}

IndexRule in_range(std::string operand, double low, double high) {
  return [operand = std::move(operand), low, high](const OpCall& call, uint64_t seed) {
    return HostTensor::random(call.input(operand), seed, low, high).values();
  };
}

void add_entries(Entries& ops) {
  const auto by_row = [](const std::string& name, const std::string& type, double low,
                         double high) {
    return OperandSpec{name, type + "[n], in place of the attribute", true, Reads::few_times,
                       in_range(name, low, high)};
  };
  ops.add({
      .id = "nn.sample",
      .summary = "Draws a token from each row: the first, by id, at which the kept mass passes u",
      .inputs = {{"logits", "[n,V]", false, Reads::few_times},
                 {"u", "f32[n], in [0,1)", false, Reads::few_times, in_range("u", 0, 1)},
                 by_row("temperature", "f32", 0.5, 1.5),
                 by_row("top_k", "i32", 0, 100),
                 by_row("top_p", "f32", 0.5, 1),
                 by_row("min_p", "f32", 0, 0.2)},
      .attributes = {{"temperature", "divides the logits; 0 takes the likeliest", "1"},
                     {"top_k", "then keep so many; 0 is off", "0"},
                     {"top_p", "then keep the fewest likeliest whose mass reaches this", "1"},
                     {"min_p", "then keep those at least this share as likely as the likeliest",
                      "0"},
                     {"dtype", "another type for the output", "", {"i32", "i64"}}},
      .infer = infer,
      .build =
          [](const BuildContext& context) {
            Builder builder("nn.sample");
            Sampler(context, builder).run();
            return std::vector{builder.finish()};
          },
      .schedules = schedules,
  });
}

}  // namespace heddle::ops::sample
