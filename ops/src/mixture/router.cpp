// Some lanes share a token's experts, and take its winners one by one.
#include "expert_linear/routing.hpp"
#include "heddle/ir/profile.hpp"
#include "heddle/ops/schedules.hpp"
#include "heddle/tiles/kernel.hpp"
#include "loops/order.hpp"

namespace heddle::ops::mixture {

constexpr int64_t kMostChosen = 64, kMostGroups = 32;

Dim experts_of(const OpCall& call) {
  return call.has("w") ? call.input("w").dim(0) : call.input("x").dim(1);
}

std::vector<TensorType> infer_router(const OpCall& call, Constraints& needs) {
  for (const auto& input : call.inputs) require_floats(call, input.first);
  const TensorType& x = call.input("x");
  require(x.rank() == 2, call, "x", "[n,E], or with 'w' [n,K]");
  if (call.has("w"))
    needs.require_shape("w", {{}, x.dim(1)},
                        fmt::format("[E,{}], to fit 'x'", to_string(x.dim(1))));
  const Dim experts = experts_of(call);
  for (const char* bias : {"bias", "choice_bias"}) {
    if (call.has(bias))
      needs.require_shape(bias, {experts},
                          fmt::format("[{}], a value for each expert", to_string(experts)));
  }
  const int64_t k = integer_in(call.attributes, "k", 1, kMostChosen);
  const int64_t groups = integer_in(call.attributes, "groups", 1, kMostGroups);
  const int64_t kept = integer_in(call.attributes, "top_groups", 1, groups);
  const int64_t ranked = groups == 1 ? 1 : integer_in(call.attributes, "group_k", 1, 2);
  needs.require(
      divides(groups, experts) && at_most(ranked * groups, experts),
      fmt::format("groups is {}, and must divide the {} experts, with at least {} in each", groups,
                  to_string(experts), ranked));
  needs.require(
      at_most(k * groups, experts * kept),
      fmt::format("k is {}, and there are fewer to choose from in {} of {} groups of {} experts", k,
                  kept, groups, to_string(experts)));
  static_cast<void>(call.attributes.real("scale"));
  return {{f32, {x.dim(0), k}}, {i32, {x.dim(0), k}}};
}

/// So many that each winner, and each group, has its own.
uint32_t router_lanes(const BuildContext& context) {
  const Attributes& attributes = context.call.attributes;
  return covering(std::max(attributes.integer("k"), attributes.integer("groups")),
                  profile_of(context.target).lanes, kMostChosen);
}

class Router {
 public:
  Router(const BuildContext& context, const Source& logits)
      : attributes_(context.call.attributes),
        builder_(logits.builder()),
        logits_(logits.as(f32)),
        bias_(optional_source(context, builder_, "bias")),
        choice_bias_(optional_source(context, builder_, "choice_bias")),
        weights_(context.sink(builder_, "weights")),
        ids_(context.sink(builder_, "ids")),
        lanes_(router_lanes(context)),
        groups_(uint32_t(attributes_.integer("groups"))),
        lane_(builder_.local_index() % lanes_) {}

  /// Routes the tokens from `first` to `end`, which are at most `most`, with the whole workgroup.
  void route(Expr first, Expr end, uint32_t most) {
    builder_.loop(
        0, most, builder_.workgroup().size() / lanes_,
        [&](Expr done) {
          const Expr wanted = first + done + builder_.local_index() / lanes_;
          token_ = min(wanted, end - 1);
          measure();
          const Expr id = choose(groups_ > 1 ? kept_groups() : builder_.constant(u32, 1));
          const Expr has_winner = lane_ < weights_.extent(1).value;
          Expr weight = select(has_winner, score(id), 0);
          if (attributes_.flag("renormalise"))
            weight = weight / (reduce_add(weight, lanes_) + 1e-20);
          builder_.if_(wanted < end && has_winner, [&] {
            weights_.store({token_, lane_}, std::vector{weight * attributes_.real("scale")});
            ids_.store({token_, lane_}, {&id, 1});
          });
        },
        Unroll::never);
  }

 private:
  bool is_softmax() const { return attributes_.text("scores") == "softmax"; }
  Expr group_size() const { return logits_.extent(1).value / groups_; }
  void own_experts(const Builder::IndexBody& body) const {
    builder_.loop(lane_, logits_.extent(1).value, lanes_, body);
  }

  Expr logit(Expr expert) const {
    const Expr given = logits_.at({token_, expert});
    return bias_ ? given + bias_->as(f32).at({expert}) : given;
  }

  void measure() {
    if (!is_softmax()) return;
    const Var largest = builder_.var(builder_.constant(f32, -kInfinity), "largest");
    own_experts([&](Expr expert) { largest.set(max(largest.get(), logit(expert))); });
    softmax_.max = reduce_max(largest.get(), lanes_);
    const Var total = builder_.var(0.0F, "total");
    own_experts([&](Expr expert) { total.set(total.get() + softmax_.weight(logit(expert))); });
    softmax_.sum = reduce_add(total.get(), lanes_);
  }

  Expr score(Expr expert) const {
    return is_softmax() ? softmax_.weight(logit(expert)) * softmax_.inverse_sum()
                        : activate("sigmoid", logit(expert));
  }

  Expr merit(Expr expert) const {
    return choice_bias_ ? score(expert) + choice_bias_->as(f32).at({expert}) : score(expert);
  }

  /// A bit for each.
  Expr kept_groups() const {
    const Expr group = min(lane_, groups_ - 1);
    const Var best = builder_.var(builder_.constant(f32, -kInfinity), "best");
    const Var second = builder_.var(builder_.constant(f32, -kInfinity), "second");
    builder_.loop(0, group_size(), 1, [&](Expr member) {
      const Expr own = merit(group * group_size() + member);
      second.set(max(second.get(), min(best.get(), own)));
      best.set(max(best.get(), own));
    });
    const Entry own{
        key_of(attributes_.integer("group_k") == 1 ? best.get() : best.get() + second.get()),
        group};
    const Var ahead = builder_.var(0U, "ahead");
    builder_.loop(
        0, groups_, 1,
        [&](Expr other) {
          ahead.set(ahead.get() +
                    cast(u32, Entry{shuffle(own.key, other, lanes_), other}.is_ahead_of(own)));
        },
        Unroll::never);
    return reduce_add(cast(u32, lane_ < groups_ && ahead.get() < attributes_.integer("top_groups"))
                          << group,
                      lanes_);
  }

  /// Each lane's winner.
  Expr choose(Expr kept) const {
    const Var last_key = builder_.var(UINT32_MAX, "last_key");
    const Var last = builder_.var(0U, "last");
    const Var own = builder_.var(0U, "own");
    builder_.loop(
        0, weights_.extent(1).value, 1,
        [&](Expr place) {
          const Var key = builder_.var(0U, "key");
          const Var best = builder_.var(UINT32_MAX, "best");
          own_experts([&](Expr expert) {
            // Scores may round to one value where their logits differ.
            const Entry entry{key_of(choice_bias_ ? merit(expert) : logit(expert)), expert};
            const Expr wins = (kept >> expert / group_size() & 1) != 0 && entry.key > key.get() &&
                              Entry{last_key.get(), last.get()}.is_ahead_of(entry);
            key.set(select(wins, entry.key, key.get()));
            best.set(select(wins, expert, best.get()));
          });
          last_key.set(reduce_max(key.get(), lanes_));
          last.set(reduce_min(select(key.get() == last_key.get(), best.get(), UINT32_MAX), lanes_));
          own.set(select(lane_ == place, last.get(), own.get()));
        },
        Unroll::never);
    return min(own.get(), logits_.extent(1).value - 1);
  }

  const Attributes& attributes_;
  Builder& builder_;
  Source logits_;
  std::optional<Source> bias_, choice_bias_;
  Sink weights_, ids_;
  uint32_t lanes_, groups_;
  Expr lane_, token_;
  SoftmaxState softmax_;
};

Scratch router_logits(const BuildContext& context, Builder& builder, Access access) {
  return {builder, "logits", access, f32,
          extents_of(builder, {context.call.input("x").dim(0), experts_of(context.call)})};
}

Program route_logits(const BuildContext& context) {
  const uint32_t lanes = router_lanes(context);
  Builder builder("nn.router", {std::max(profile_of(context.target).workgroup_size, lanes)});
  const Source logits = context.call.has("w")
                            ? router_logits(context, builder, Access::read).source()
                            : context.source(builder, "x");
  const uint32_t tokens = builder.workgroup().size() / lanes;
  builder.grid(ceil_div(logits.extent(0).value, tokens));
  Router(context, logits).route(builder.group_id(0) * tokens, logits.extent(0).value, tokens);
  return builder.finish();
}

/// A workgroup makes all the logits of some tokens, and then routes those.
Program multiply_and_route(const BuildContext& context) {
  constexpr uint32_t kTokens = 16, kExperts = 128, kDepth = 32, kThreads = 128;
  const Element& given = context.call.input("x").element;
  const Scalar type = given == context.call.input("w").element ? given.scalar() : f32;
  TileSchedule tiles =
      TileSchedule::suiting(context.target, type == f32 ? bf16 : type, {kTokens, kExperts});
  tiles.warps_across *= std::max(kThreads / tiles.threads(), 1U);
  // More warps take more memory of their own.
  tiles.shared_bytes = tiles.shared_bytes * 3 / 4;
  Builder builder("nn.router", {tiles.threads()});
  const Source x = context.source(builder, "x");
  const Source w = context.source(builder, "w");
  const Scratch logits = router_logits(context, builder, Access::read_write);
  builder.grid(ceil_div(x.extent(0).value, kTokens));
  const Expr first = builder.group_id(0) * kTokens;
  TileKernel::run(builder, tiles, [&](TileKernel& k) {
    builder.loop(
        0, w.extent(0).value, kExperts,
        [&](Expr expert) {
          const Tile sums = k.zeros(f32, {kTokens, kExperts});
          k.pipeline(0, x.extent(1).value, kDepth, [&](Expr col) {
            const Tile tokens = cast(type, k.load(x, {kTokens, kDepth}, first, col));
            sums.set(dot(tokens, transpose(cast(type, k.load(w, {kExperts, kDepth}, expert, col))),
                         sums));
          });
          k.store(logits.sink(), sums, first, expert);
        },
        Unroll::never);
  });
  builder.barrier();
  Router(context, logits.source()).route(first, min(first + kTokens, x.extent(0).value), kTokens);
  return builder.finish();
}

std::vector<Program> build_router(const BuildContext& context) {
  if (!context.call.has("w")) return {route_logits(context)};
  if (context.schedule.kind == "fused") return {multiply_and_route(context)};
  const auto operands = [&](Builder& builder) {
    const Source x = context.source(builder, "x").as(f32);
    const Source w = context.source(builder, "w");
    return MatmulOperands{x, w, true, router_logits(context, builder, Access::write).sink()};
  };
  std::vector<Program> programs = heddle::matmul("nn.router.logits", operands, context.schedule);
  programs.push_back(route_logits(context));
  return programs;
}

std::vector<Schedule> router_schedules(const OpCall& call, const Target& target) {
  if (!call.has("w")) return {Schedule{}};
  const TensorType& w = call.input("w");
  const std::vector<Schedule> products = matmul_schedules({.m = 1,
                                                           .n = w.dim(0).size,
                                                           .k = w.dim(1).size,
                                                           .transpose_b = true,
                                                           .b = w.element,
                                                           .may_split = false},
                                                          target);
  std::vector<Schedule> all = {{"fused"}, *std::ranges::find(products, "rows", &Schedule::kind)};
  // Tokens so few that their experts need no sorting can spend that launch on filling the device.
  if (!expert_linear::should_group(call, call.outputs[1].shape, w.dim(0)))
    std::swap(all[0], all[1]);
  return all;
}

void add_router(Entries& ops) {
  ops.add({
      .id = "nn.router",
      .summary =
          "Chooses each token's k experts, best first, and their weights. Ties go to the lowest id",
      .inputs = {{"x", "[n,E] logits, or with w [n,K]"},
                 {"w", "[E,K], to make the logits x w^T in f32", true},
                 {"bias", "[E], added to the logits", true},
                 {"choice_bias", "[E], added to the scores only to choose", true}},
      .outputs = {"weights", "ids"},
      .attributes =
          {{"k", "how many experts a token takes"},
           {"scores", "what logits become", "softmax", {"softmax", "sigmoid"}},
           {"groups", "the experts lie in so many equal groups", "1"},
           {"top_groups", "a token chooses within so many of those", "1"},
           {"group_k", "groups are ranked by the sum of so many of their best", "2", {"1", "2"}},
           {"renormalise",
            "a token's weights add up to 1, before scale",
            "true",
            {"false", "true"}},
           {"scale", "multiplies the weights", "1"}},
      .infer = infer_router,
      .build = build_router,
      .schedules = router_schedules,
  });
}

}  // namespace heddle::ops::mixture
