#include "attention/attention.hpp"

#include <algorithm>

#include "heddle/ops/attention.hpp"
#include "heddle/ops/schedules.hpp"

namespace heddle::ops::attention {

std::vector<TensorType> infer_outputs(Constraints& needs, const Shape& scores) {
  const OpCall& call = needs.call;
  const Shape& k = call.input("k").shape;
  Shape y = call.input("q").shape;
  for (const char* operand : {"q", "k"}) require_floats(call, operand);
  if (call.has("v")) {
    require_floats(call, "v");
    needs.require_shape(
        "v", {k[0], k[1], k[2], {}},
        fmt::format("[{},{},{},E] to fit 'k'", to_string(k[0]), to_string(k[1]), to_string(k[2])));
  }
  y.back() = value_type(call).dim(3);
  if (!call.has("v"))
    needs.require(
        at_most(y.back(), k[3]), "k",
        fmt::format("at least as wide as the {} values that are taken from it", y.back().size));
  if (call.has("mask")) {
    const TensorType& mask = call.input("mask");
    needs.require((mask.element == boolean || is_float(mask.element.scalar())) &&
                      broadcasts_to(mask.shape, scores),
                  "mask", "bool or floats that broadcast to " + to_string(scores));
  }
  require_vector(needs, "sinks", f32, y[1], "a logit for each head");
  if (has_alibi(call)) require_vector(needs, "slopes", f32, y[1], "a slope for each head");
  static_cast<void>(AttentionOptions(call));
  std::vector<TensorType> outputs = {{call.input("q").element.scalar(), y}};
  if (call.attributes.has("lse") && call.attributes.flag("lse")) {
    needs.require(at_most(1, y.back()), "lse needs values of at least one column");
    outputs.push_back({f32, {y.begin(), y.end() - 1}});
  }
  return outputs;
}

std::vector<TensorType> infer(const OpCall& call, Constraints& needs) {
  require(call.input("q").rank() == 4, call, "q", "[B,H,S,D]");
  const Shape& q = call.input("q").shape;
  const Shape& k = call.input("k").shape;
  needs.require_shape("k", {q[0], {}, {}, q[3]},
                      fmt::format("[{},G,T,{}] to fit 'q'", to_string(q[0]), to_string(q[3])));
  require_groups(needs, k[1], "[B,G,T,D]");
  require_vector(needs, "kv_len", i32, q[0], "a length for each sequence");
  return infer_outputs(needs, {q[0], q[1], q[2], k[2]});
}

OpEntry attention_entry(std::string_view id, std::string_view summary) {
  return {
      .id = std::string(id),
      .summary = std::string(summary),
      .inputs = {{"q", "[B,H,S,D]"},
                 {"k", "[B,G,T,D], in any format"},
                 {.name = "v", .help = "[B,G,T,E], in any format", .replaced_by = "values"},
                 {"mask", "bool (true: seen) or floats (added), broadcast to [B,H,S,T]", true},
                 {.name = "kv_len",
                  .help = "i32[B] or i64[B], the keys in use",
                  .optional = true,
                  .valid_indices = full_lengths},
                 {"sinks", "f32[H], one more logit a head", true},
                 {"slopes",
                  "f32[H], for ALiBi: a score falls by this for each place between query and key",
                  true}},
      .attributes = {{"causal",
                      "where the queries stand among the keys",
                      "none",
                      {"none", "top_left", "bottom_right", "true", "false"}},
                     {"scale", "multiplies the scores; by default 1/sqrt(D)"},
                     {"softcap", "scores become softcap * tanh(score / softcap); 0 is off", "0"},
                     {"window", "a query sees only this many keys; 0 is off", "0"},
                     {"values", "in place of v: the values are so many first columns of k"}},
      .infer = infer,
      .traits = {.activations = {"q", "k", "v"}},
      .optional_outputs = {"lse"},
  };
}

/// Which keys the queries of each sequence see, within one program.
class Keys {
 public:
  Keys(const BuildContext& context, Builder& builder)
      : capacity_(Extent::of(builder, context.call.input("k").dim(2)).value),
        scoring_(context, builder, Extent::of(builder, context.call.input("q").dim(2)).value,
                 capacity_) {
    if (context.call.has("kv_len")) lengths_ = context.source(builder, "kv_len").as(i32);
  }

  /// What becomes of the product at a place in the scores.
  std::function<Expr(Expr, const Coords&)> logit() const {
    return [*this](Expr product, const Coords& at) {
      return scoring_.logit(product, {at[0], at[1], at[2], at[3]}, count(at[0]));
    };
  }
  Expr is_in_view(Expr batch, Expr key) const {
    return key < count(batch) && scoring_.is_in_view(key, count(batch));
  }

 private:
  Expr count(Expr batch) const {
    return lengths_ ? clamp_length(lengths_->at({batch}), capacity_) : capacity_;
  }

  Expr capacity_;
  Scoring scoring_;
  std::optional<Source> lengths_;
};

/// `nn.attention` as a matmul, a softmax and a matmul, over scores [B,H,S,T] in scratch memory.
class ThreeSteps {
 public:
  explicit ThreeSteps(const BuildContext& context) : context_(context), call_(context.call) {}

  MatmulOperands score(Builder& builder) const {
    const Source q = context_.source(builder, "q");
    const Source k = for_each_head(context_.source(builder, "k"));
    const Sink logits = scores(builder, Access::write).sink().map(Keys(context_, builder).logit());
    return {q, k, true, logits, {.type = product_type(call_)}};
  }

  Program normalise() const {
    Builder builder("nn.attention.softmax");
    const Scratch logits = scores(builder, Access::read_write);
    std::function<Expr(Expr)> sink_of_row;
    if (call_.has("sinks")) {
      sink_of_row = [&, sinks = context_.source(builder, "sinks")](Expr row) {
        return sinks.at({row / logits.extents[2].value % logits.extents[1].value});
      };
    }
    // The schedule does not tell the number of keys, so the choice cannot depend on a named one.
    const Dim& keys = call_.input("k").dim(2);
    const int64_t planned =
        keys.is_named() || call_.attributes.flag("batch_invariant") ? 256 : keys.size;
    heddle::softmax(logits.source().rows(), logits.sink().rows(),
                    softmax_schedules(planned, true, context_.target)[0], sink_of_row,
                    log_sum_sink(context_, builder));
    return builder.finish();
  }

  MatmulOperands mix(Builder& builder) const {
    const Source weights = scores(builder, Access::read).source();
    const Keys keys(context_, builder);
    Source v = value_source(context_, builder);
    // A slot that no query sees may hold NaN, which a weight of 0 would not hide.
    if (call_.has("kv_len") || AttentionOptions(call_).causal != Causal::none) {
      v = v.map(v.type(), [keys](Expr value, const Coords& at) {
        return select(keys.is_in_view(at[0], at[2]), value, 0);
      });
    }
    MatmulOptions options{.type = product_type(call_), .a_is_softmax = true};
    if (call_.has("mask")) {
      options.seen = Source::computed(
          builder, boolean, weights.shape(), [logit = keys.logit()](const Coords& at) {
            return logit(at[0].builder().constant(f32, 0), at) != -kInfinity;
          });
    }
    return {weights, for_each_head(v), false, context_.sink(builder), options};
  }

 private:
  Scratch scores(Builder& builder, Access access) const {
    const Shape& q = call_.input("q").shape;
    return {builder, "scores", access, f32,
            extents_of(builder, {q[0], q[1], q[2], call_.input("k").dim(2)})};
  }

  Source for_each_head(const Source& cache) const {
    Extents shape = cache.shape();
    shape[1] = Extent::of(cache.builder(), call_.input("q").dim(1));
    const Expr group = shape[1].value / cache.extent(1).value;
    return cache.view(
        shape, [group](const Coords& at) { return Coords{at[0], at[1] / group, at[2], at[3]}; },
        true);
  }

  const BuildContext& context_;
  const OpCall& call_;
};

OpEntry attention_op() {
  OpEntry op = attention_entry("nn.attention", "Attention that writes its scores to memory");
  op.traits.kind = OpTraits::Kind::attention;
  op.build = [](const BuildContext& context) {
    const ThreeSteps steps(context);
    std::vector<Program> programs = heddle::matmul(
        "nn.attention.scores", [&](Builder& builder) { return steps.score(builder); },
        context.schedule);
    programs.push_back(steps.normalise());
    for (Program& program : heddle::matmul(
             "nn.attention", [&](Builder& builder) { return steps.mix(builder); },
             context.schedule))
      programs.push_back(std::move(program));
    return programs;
  };
  op.schedules = [](const OpCall& call, const Target& target) {
    const Shape& q = call.input("q").shape;
    const bool invariant = call.attributes.flag("batch_invariant");
    const Scalar type = product_type(call);
    // One schedule serves both products, so K is planned short enough for either layout.
    MatmulProblem problem{planned_count(std::span(q).first(2)),
                          q[2].size,
                          invariant ? 64 : call.input("k").dim(2).size,
                          std::min<int64_t>(q[3].size, 16),
                          true,
                          type,
                          suits_product_type(call) ? type : f32,
                          invariant,
                          false,
                          !q[3].is_named()};
    problem.has_wider_operand = type != f32;  // The scores.
    std::vector<Schedule> all = matmul_schedules(problem, target);
    // Lanes that split the keys would add them in an order that depends on their number.
    std::erase_if(all, [&](const Schedule& each) {
      return invariant && each.kind == "rows" && setting(each, "lanes", 1, 1024) > 1;
    });
    return all;
  };
  return op;
}

OpEntry flash_attention_op() {
  OpEntry op = attention_entry("nn.flash_attention", "Attention in memory linear in S and T");
  op.traits.kind = OpTraits::Kind::flash_attention;
  op.inputs[0].reads = Reads::few_times;
  op.build = [](const BuildContext& context) { return flash_attention(context); };
  op.schedules = flash_schedules;
  op.workload = flash_workload;
  return op;
}

void require_groups(Constraints& needs, const Dim& groups, std::string_view layout) {
  const Dim& heads = needs.call.input("q").dim(1);
  needs.require(divides(groups, heads), "k",
                fmt::format("{} with a number of kv heads G that divides the {} heads of 'q'",
                            layout, to_string(heads)));
}

std::vector<double> full_lengths(const OpCall& call, uint64_t) {
  const TensorType& k = call.input("k");
  const int64_t keys = call.has("page_table") ? call.input("page_table").dim(1).size * k.dim(1).size
                                              : k.dim(-2).size;
  std::vector<double> lengths(call.input("kv_len").count(), double(keys));
  return lengths;
}

void add_entries(Entries& ops) {
  ops.add(attention_op());
  ops.add(flash_attention_op());
}

}  // namespace heddle::ops::attention
