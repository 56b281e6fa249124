#include "nn/attention.hpp"

#include "builtin.hpp"
#include "parts/flash_schedule.hpp"
#include "parts/matmul_loops.hpp"
#include "parts/scoring.hpp"

namespace heddle::detail {
namespace {

std::vector<TensorType> infer(const OpCall& call) {
  for (const char* operand : {"q", "k", "v"}) require_floats(call, operand);
  require(call.input("q").rank() == 4, call, "q", "[B,H,S,D]");
  const Shape& q = call.input("q").shape;
  const Shape& k = call.input("k").shape;
  const Shape& v = call.input("v").shape;
  require(k.size() == 4 && k[0].may_equal(q[0]) && k[3].may_equal(q[3]), call, "k",
          fmt::format("[{},G,T,{}] to fit 'q'", to_string(q[0]), to_string(q[3])));
  require(
      v.size() == 4 && v[0].may_equal(k[0]) && v[1].may_equal(k[1]) && v[2].may_equal(k[2]), call,
      "v",
      fmt::format("[{},{},{},E] to fit 'k'", to_string(k[0]), to_string(k[1]), to_string(k[2])));
  require_groups(call, k[1], "[B,G,T,D]");
  if (call.has("mask")) {
    const TensorType& mask = call.input("mask");
    const Shape scores = {q[0], q[1], q[2], k[2]};
    require((mask.element == boolean || is_float(mask.element.scalar())) &&
                broadcasts_to(mask.shape, scores),
            call, "mask", "bool or floats that broadcast to " + to_string(scores));
  }
  require_vector(call, "kv_len", i32, q[0], "a length for each sequence");
  require_vector(call, "sinks", f32, q[1], "a logit for each head");
  static_cast<void>(AttentionOptions(call));
  return {{call.input("q").element.scalar(), {q[0], q[1], q[2], v[3]}}};
}

OpEntry attention_entry(std::string_view id, std::string_view summary) {
  return {
      .id = std::string(id),
      .category = "nn",
      .summary = std::string(summary),
      .inputs = {{"q", "[B,H,S,D]"},
                 {"k", "[B,G,T,D], in any format"},
                 {"v", "[B,G,T,E], in any format"},
                 {"mask", "bool (true: seen) or floats (added), broadcast to [B,H,S,T]", true},
                 {"kv_len", "i32[B], the keys in use", true},
                 {"sinks", "f32[H], one more logit a head", true}},
      .attributes = {{"causal",
                      "where the queries stand among the keys",
                      "none",
                      {"none", "top_left", "bottom_right", "true", "false"}},
                     {"scale", "multiplies the scores; by default 1/sqrt(D)"},
                     {"softcap", "scores become softcap * tanh(score / softcap); 0 is off", "0"},
                     {"window", "a query sees only this many keys; 0 is off", "0"}},
      .infer = infer,
      .reference = attention_on_host,
      .cases = attention_cases,
  };
}

/// `nn.attention` as a matmul, a softmax and a matmul, over scores [B,H,S,T] in scratch memory.
class ThreeSteps {
 public:
  explicit ThreeSteps(const BuildContext& context) : context_(context), call_(context.call) {}

  MatmulOperands score(Builder& builder) const {
    Source q = context_.source(builder, "q");
    if (is_for_matrix_units(context_.schedule)) q = q.as(product_type(call_));
    const Source k = for_each_head(context_.source(builder, "k"));
    const Expr keys = k.extent(2).value;
    const Scoring scoring(context_, builder, q.extent(2).value, keys);
    std::optional<Source> kv_len;
    if (call_.has("kv_len")) kv_len = context_.source(builder, "kv_len");
    return {q, k, true,
            scores(builder, Access::write).sink().map([=](Expr product, const Coords& at) {
              return scoring.logit(product, {at[0], at[1], at[2], at[3]},
                                   kv_len ? clamp_length(kv_len->at({at[0]}), keys) : keys);
            })};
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
    softmax(logits.source().rows(), logits.sink().rows(),
            softmax_schedules(planned, true, context_.target)[0], sink_of_row);
    return builder.finish();
  }

  MatmulOperands mix(Builder& builder) const {
    const Source weights = scores(builder, Access::read).source();
    Source v = context_.source(builder, "v");
    if (call_.has("kv_len")) {
      // A stale slot may hold NaN, which a weight of 0 would not hide.
      v = v.map(v.type(),
                [kv_len = context_.source(builder, "kv_len")](Expr value, const Coords& at) {
                  return select(bitcast(i32, at[2]) < kv_len.at({at[0]}), value, 0);
                });
    }
    const Sink y = context_.sink(builder);
    if (!is_for_matrix_units(context_.schedule)) return {weights, for_each_head(v), false, y};
    const Scalar type = product_type(call_);
    const double boost = type == f16 ? kWeightBoost : 1;
    return {weights.map(type, [type, boost](Expr weight,
                                            const Coords&) { return cast(type, weight * boost); }),
            for_each_head(v), false,
            y.map([boost](Expr sum, const Coords&) { return sum * (1 / boost); })};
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

}  // namespace

void require_vector(const OpCall& call, std::string_view operand, Scalar type, const Dim& size,
                    std::string_view meaning) {
  if (!call.has(operand)) return;
  const TensorType& given = call.input(operand);
  require(given.element == type && given.rank() == 1 && given.dim(0).may_equal(size), call, operand,
          fmt::format("{}[{}], {}", type, to_string(size), meaning));
}

void require_groups(const OpCall& call, const Dim& groups, std::string_view layout) {
  const Dim& heads = call.input("q").dim(1);
  require(heads.is_named() || groups.is_named() ||
              (groups.size == 0 ? heads.size == 0 : heads.size % groups.size == 0),
          call, "k",
          fmt::format("{} with a number of kv heads G that divides the {} heads of 'q'", layout,
                      heads.size));
}

OpEntry attention_op() {
  OpEntry op = attention_entry("nn.attention", "Attention that writes its scores to memory");
  op.build = [](const BuildContext& context) {
    const ThreeSteps steps(context);
    std::vector<Program> programs = matmul(
        "nn.attention.scores", [&](Builder& builder) { return steps.score(builder); },
        context.schedule);
    programs.push_back(steps.normalise());
    for (Program& program : matmul(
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
    return matmul_schedules(
        {planned_count(std::span(q).first(2)), q[2].size,
         invariant ? 64 : call.input("k").dim(2).size, std::min<int64_t>(q[3].size, 16), true, type,
         type, invariant, false, !q[3].is_named()},
        target);
  };
  return op;
}

OpEntry flash_attention_op() {
  OpEntry op = attention_entry("nn.flash_attention", "Attention in memory linear in S and T");
  op.inputs[0].reads = Reads::few_times;
  op.build = [](const BuildContext& context) { return flash_attention(context); };
  op.schedules = flash_schedules;
  return op;
}

}  // namespace heddle::detail
