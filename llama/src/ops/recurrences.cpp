// The recurrences. heddle's take ragged sequences and update a state in place. ggml's take
// sequences of one length, and give a new state.
#include <array>
#include <cmath>

#include "ops/adapted.hpp"
#include "ops/channel_recurrence.hpp"
#include "ops/rules.hpp"

namespace heddle::llama {
namespace {

OpCall as_ragged(OpCall call) {
  const Dim sequences = call.input("state").dim(0);
  call.inputs["slots"] = {i32, {sequences}};
  call.inputs["q_start"] = {i32, {sequences + 1}};
  return call;
}

std::vector<Program> build_even(const OpEntry& ragged, const BuildContext& given) {
  const OpCall call = as_ragged(given.call);
  const auto sequences = [&](Builder& builder) {
    return Extent::of(builder, call.input("state").dim(0));
  };
  Adapted context(given, call);
  context.renamed["state"] = "new_state";
  context.supplied["slots"] = [&](Builder& builder) {
    return Source::computed(builder, i32, {sequences(builder)},
                            [](const Coords& at) { return cast(i32, at[0]); });
  };
  context.supplied["q_start"] = [&](Builder& builder) {
    const Expr count = sequences(builder).value;
    const Expr length = Extent::of(builder, call.outputs[0].dim(0)).value / count;
    return Source::computed(builder, i32, {{count + 1}},
                            [length](const Coords& at) { return cast(i32, at[0] * length); });
  };
  return ragged.build(context);
}

OpEntry for_even_batches(std::string id, const OpEntry& ragged) {
  OpEntry op{.id = std::move(id), .outputs = {"y", "new_state"}};
  for (const OperandSpec& spec : ragged.inputs) {
    if (spec.name == "slots" || spec.name == "q_start") continue;
    op.inputs.push_back({spec.name, spec.help, spec.optional,
                         spec.name == "state" ? Reads::few_times : spec.reads});
  }
  op.infer = [ragged](const OpCall& call, Constraints&) {
    return ragged.resolve(as_ragged(call).inputs, {}).outputs;
  };
  op.schedules = [ragged](const OpCall& call, const Target& target) {
    return ragged.schedules(as_ragged(call), target);
  };
  op.build = std::bind_front(build_even, ragged);
  return op;
}

/// [sequences,tokens,heads,size] as a row for each token. With `is_scalar`, the size is left out.
Value by_token(Translator& t, const Value& x, bool is_scalar = false) {
  const Sizes shape = t.shape_of(x);
  Sizes rows = {shape[0] * shape[1], shape[2], shape[3]};
  if (is_scalar) rows.pop_back();
  return t.reshape(x, rows);
}

/// A state's last two axes, which ggml's ops and heddle's do not agree on.
Value swapped(Translator& t, const Value& state) { return t.transpose(state, {0, 1, 3, 2}); }

Value times(Translator& t, const Value& a, const Value& b) { return t.call("math.mul", {a, b}); }

Result gated_delta_net(Translator& t) {
  const Sizes shape = sizes_of(t.source(2));
  const Sizes states = {shape[0], shape[2], shape[3], shape[3]};
  need(t.integer(0) <= 1 && ggml_nelements(&t.source(5)) == count_of(states),
       "snapshots of a state");
  const auto by_head = [&](int index) {
    need(t.source(index).ne[3] == shape[0], "keys that sequences share");
    // ggml's heads take the keys' in turn, and heddle's in groups.
    return repeated(t, t.read(index), shape);
  };
  const auto [q, k, v, gates, strengths, state] = std::array{
      by_head(0), by_head(1), t.read(2), t.read(3), t.read(4), t.reshape(t.read(5), states)};
  if (t.source(3).ne[0] == 1) {
    const std::vector<Value> results =
        t.call_all("ggml.gated_delta_rule",
                   {by_token(t, q), by_token(t, k), by_token(t, v), by_token(t, gates, true),
                    by_token(t, strengths, true), swapped(t, state)});
    return std::vector{results[0], swapped(t, results[1])};
  }
  const Value decay = t.call("math.exp", {gates});
  const Value echo = t.call("math.neg", {times(t, k, strengths)});
  const std::vector<Value> results =
      t.call_all("ggml.channel_recurrence",
                 {state, times(t, v, strengths), q, k, decay, times(t, decay, k), echo});
  return std::vector{t.call("math.mul", {results[0], 1 / std::sqrt(shape[3])}), results[1]};
}

Result ssm_scan(Translator& t) {
  need(t.integer(0) <= 1, "snapshots of a state");
  const Value state = t.call("tensor.gather", {t.read(0), t.read(6, Window(t.source(6)).last(1))});
  const Value steps =
      t.call("math.softplus", {t.read(2, Window(t.source(2)).without_axis(0).with_axis(3))});
  const auto [x, b, c] = std::array{t.read(1), t.read(4), t.read(5)};
  if (t.source(3).ne[0] == 1) {
    const Value rates = t.read(3, Window(t.source(3)).without_axis(3).last(1));
    return t.call_all("ggml.selective_scan", {by_token(t, x), by_token(t, steps, true), rates,
                                              by_token(t, b), by_token(t, c), state});
  }
  const auto by_head = [&](const Value& groups) {
    Sizes shape = t.shape_of(groups);
    shape[2] = t.source(1).ne[1];
    return stretched(t, groups, shape);
  };
  const Value decay = t.call("math.exp", {times(t, steps, t.read(3))});
  return t.call_all("ggml.channel_recurrence",
                    {state, times(t, x, steps), by_head(c), by_head(b), decay});
}

/// The sources of RWKV and of gated linear attention, whose last is the state.
class LinearAttention {
 public:
  explicit LinearAttention(Translator& t)
      : t_(t), last_(int(operands_of(t.node()).size()) - 1), shape_(sizes_of(t.source(1))) {
    shape_[0] = t.source(last_).ne[1];
    shape_[1] /= shape_[0];
  }

  Value operator[](int index) const { return t_.reshape(t_.read(index), shape_); }
  Value state() const {
    return t_.reshape(t_.read(last_), {shape_[0], shape_[2], shape_[3], shape_[3]});
  }

 private:
  Translator& t_;
  int last_;
  Sizes shape_;
};

Result gated_linear_attention(Translator& t) {
  const LinearAttention in(t);
  const std::vector<Value> results =
      t.call_all("ggml.channel_recurrence", {swapped(t, in.state()), in[1], in[2], in[0], in[3]});
  return std::vector{t.call("math.mul", {results[0], t.real(0)}), swapped(t, results[1])};
}

Result rwkv6(Translator& t) {
  const LinearAttention in(t);
  const auto [k, v, r] = std::array{in[0], in[1], in[2]};
  // A token's own key counts by a weight of its own.
  const Value weights = t.reshape(t.read(3), {t.source(1).ne[1], t.source(1).ne[0]});
  const Value own = t.call("math.sum", {times(t, times(t, k, r), weights)});
  const std::vector<Value> results =
      t.call_all("ggml.channel_recurrence", {swapped(t, in.state()), v, r, k, in[4]},
                 {{"reads_first", "true"}});
  return std::vector{t.call("math.add", {results[0], times(t, v, own)}), swapped(t, results[1])};
}

Result rwkv7(Translator& t) {
  const LinearAttention in(t);
  return t.call_all("ggml.channel_recurrence",
                    {in.state(), in[3], in[0], in[2], in[1], in[4], in[5]});
}

/// Of [1,sequences,channels,past + tokens] by [1,1,channels,taps], as
/// [1,sequences,tokens,channels].
Expr ssm_conv(const Site& site, const Coords& at) {
  Expr sum = site.builder.constant(f32, 0);
  for (int64_t tap = 0; tap < site.params[0]; ++tap)
    sum = fma(site[0].at({0, at[1], at[3], at[2] + tap}), site[1].at({0, 0, at[3], tap}), sum);
  return sum;
}

Result convolved(Translator& t) {
  const Value x = t.read(0);
  const Value taps = t.read(1);
  // It is here only for its length, which may have a name.
  const Value tokens = t.slice(x, 3, t.source(1).ne[0] - 1, t.node().ne[1]);
  return t.formula("ssm_conv", {x, taps, tokens}, sizes_of(t.node()), {t.source(1).ne[0]});
}

}  // namespace

void add_recurrences(Rules& rules) {
  for (const std::string name : {"gated_delta_rule", "selective_scan"})
    rules.registry.add(for_even_batches("ggml." + name, rules.registry.find("nn." + name)));
  rules.registry.add(channel_recurrence_op());
  rules.formula("ssm_conv", ssm_conv);
  rules.by_name.insert({
      {"GATED_DELTA_NET", {6, 1, gated_delta_net}},
      {"SSM_SCAN", {7, 1, ssm_scan}},
      {"GATED_LINEAR_ATTN", {5, 1, gated_linear_attention}},
      {"RWKV_WKV6", {6, 0, rwkv6}},
      {"RWKV_WKV7", {7, 0, rwkv7}},
      {"SSM_CONV", {2, 0, convolved}},
  });
}

}  // namespace heddle::llama
