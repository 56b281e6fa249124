// Mamba 2 and the gated delta rule. heddle's take ragged sequences and update a state in place.
// ggml's take sequences of one length, and give a new state.
#include <algorithm>

#include "ops/rules.hpp"

namespace heddle::llama {
namespace {

OpCall as_ragged(OpCall call) {
  const Dim sequences = call.input("state").dim(0);
  call.inputs["slots"] = {i32, {sequences}};
  call.inputs["q_start"] = {i32, {sequences + 1}};
  return call;
}

/// Gives a ragged op's kernels an even batch, and another place for the state that they write.
class EvenBatch final : public BuildContext {
 public:
  EvenBatch(const BuildContext& given, const OpCall& ragged)
      : BuildContext(ragged, given.target, given.schedule), given_(given) {}

  Source source(Builder& builder, std::string_view input) const override {
    if (input != "slots" && input != "q_start") return given_.source(builder, input);
    const Extent sequences = Extent::of(builder, call.input("state").dim(0));
    const Expr length = Extent::of(builder, call.outputs[0].dim(0)).value / sequences.value;
    const bool is_slots = input == "slots";
    return Source::computed(
        builder, i32, {is_slots ? sequences : Extent{sequences.value + 1}},
        [=](const Coords& at) { return cast(i32, is_slots ? at[0] : at[0] * length); });
  }
  Sink sink(Builder& builder, std::string_view output) const override {
    return given_.sink(builder, output == "state" ? "new_state" : output);
  }
  std::vector<PlaneMemory> planes(Builder& builder, std::string_view operand,
                                  Access access) const override {
    return given_.planes(builder, operand, access);
  }

 private:
  const BuildContext& given_;
};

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
  op.build = [ragged](const BuildContext& context) {
    const OpCall call = as_ragged(context.call);
    return ragged.build(EvenBatch(context, call));
  };
  return op;
}

/// [sequences,tokens,heads,size] as a row for each token. With `is_scalar`, the size is left out.
Value by_token(Translator& t, const Value& x, bool is_scalar = false) {
  const Sizes shape = t.shape_of(x);
  Sizes rows = {shape[0] * shape[1], shape[2], shape[3]};
  if (is_scalar) rows.pop_back();
  return t.reshape(x, rows);
}

Result gated_delta_net(Translator& t) {
  const Sizes v = sizes_of(t.source(2));
  const Sizes state = {v[0], v[2], v[3], v[3]};
  need(t.source(3).ne[0] == 1, "decay for each key");
  need(t.integer(0) <= 1 && ggml_nelements(&t.source(5)) == count_of(state),
       "snapshots of a state");
  Arguments operands;
  for (const int index : {0, 1}) {
    need(t.source(index).ne[3] == v[0], "keys that sequences share");
    const Value x = t.read(index);
    // ggml's heads take the keys' in turn, and heddle's in groups.
    operands.emplace_back(by_token(t, repeated(t, x, v)));
  }
  for (const int index : {2, 3, 4}) operands.emplace_back(by_token(t, t.read(index), index > 2));
  const Sizes swap = {0, 1, 3, 2};
  operands.emplace_back(t.transpose(t.reshape(t.read(5), state), swap));
  const std::vector<Value> results = t.call_all("ggml.gated_delta_rule", operands);
  return std::vector{results[0], t.transpose(results[1], swap)};
}

Result ssm_scan(Translator& t) {
  need(t.source(3).ne[0] == 1, "scan of Mamba 1");
  need(t.integer(0) <= 1, "snapshots of a state");
  const Value states = t.read(0);
  const Value ids = t.read(6, Window(t.source(6)).last(1));
  const Value steps = t.read(2, Window(t.source(2)).without_axis(0).with_axis(3));
  return t.call_all("ggml.selective_scan",
                    {by_token(t, t.read(1)), t.call("math.softplus", {by_token(t, steps, true)}),
                     t.read(3, Window(t.source(3)).without_axis(3).last(1)), by_token(t, t.read(4)),
                     by_token(t, t.read(5)), t.call("tensor.gather", {states, ids})});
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
  rules.formula("ssm_conv", ssm_conv);
  rules.by_name.insert({
      {"GATED_DELTA_NET", {6, 1, gated_delta_net}},
      {"SSM_SCAN", {7, 1, ssm_scan}},
      {"SSM_CONV", {2, 0, convolved}},
  });
}

}  // namespace heddle::llama
