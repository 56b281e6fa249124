// `nn.attention` on views that take each token's heads apart.
#include "attention/attention.hpp"
#include "heddle/ops/attention.hpp"

namespace heddle::ops::attention {

int64_t heads_of(const OpCall& call, std::string_view operand) {
  if (!call.attributes.has("heads")) reject("the attribute heads is needed");
  const bool is_kv = (operand == "k" || operand == "v") && call.attributes.has("kv_heads");
  const std::string_view attribute = is_kv ? "kv_heads" : "heads";
  const int64_t heads = call.attributes.integer(attribute);
  if (heads < 1 || heads > kMaxDim)
    reject("{} is {}, and must be from 1 to {}", attribute, heads, kMaxDim);
  return heads;
}

IndexMap joining_heads(const Extents& shape) {
  return [size = shape[3].value](const Coords& at) {
    return Coords{at[0], at[2], at[1] * size + at[3]};
  };
}

class HeadsApart final : public BuildContext {
 public:
  HeadsApart(const BuildContext& outer, const OpCall& inner)
      : BuildContext(inner, outer.target, outer.schedule), outer_(outer) {}

  Source source(Builder& builder, std::string_view input) const override {
    Source joined = outer_.source(builder, input);
    if (!has_heads(input)) return joined;
    const Extents shape = extents_of(builder, call.input(input).shape);
    // A run must start at a multiple of its length in every head.
    const uint32_t run = shape[3].common_run(joined.longest_run());
    if (run == joined.longest_run()) return joined.view(shape, joining_heads(shape), true);
    return {builder, joined.type(), shape, run,
            [joined, map = joining_heads(shape)](const Coords& at, uint32_t count) {
              return joined.load_codes(map(at), count)[0];
            }};
  }

  Sink sink(Builder& builder, std::string_view output) const override {
    if (output == "lse") return outer_.sink(builder, output);
    const Extents shape = extents_of(builder, call.outputs[0].shape);
    return outer_.sink(builder, output).view(shape, joining_heads(shape), true);
  }

  std::vector<PlaneMemory> planes(Builder& builder, std::string_view operand,
                                  Access access) const override {
    return outer_.planes(builder, operand, access);
  }

 private:
  const BuildContext& outer_;
};

OpCall by_heads(const OpCall& call) {
  OpCall inner = call;
  for (auto& [name, type] : inner.inputs) {
    if (!has_heads(name)) continue;
    const int64_t heads = heads_of(call, name);
    require(type.rank() == 3 && !type.dim(2).is_named() && type.dim(2).size % heads == 0, call,
            name, fmt::format("[B,tokens,{}*D], with a constant head size D", heads));
    type.shape = {type.dim(0), heads, type.dim(1), type.dim(2).size / heads};
  }
  const Shape& q = inner.input("q").shape;
  if (!inner.outputs.empty()) inner.outputs[0].shape = {q[0], q[1], q[2], value_type(inner).dim(3)};
  return inner;
}

void add_multi_head(Entries& ops) {
  const OpEntry& attention = ops["nn.attention"];
  OpEntry op = attention;
  op.id = "nn.multi_head_attention";
  op.summary = "nn.attention on tokens that hold their heads side by side";
  op.inputs[0].help = "[B,S,H*D]";
  op.inputs[1].help = "[B,T,G*D], in any format";
  op.inputs[2].help = "[B,T,G*E], in any format";
  op.attributes.insert(op.attributes.begin(),
                       {{"heads", "H, which is needed"}, {"kv_heads", "G; by default H"}});
  op.infer = [infer = attention.infer](const OpCall& call, Constraints& needs) {
    const OpCall inner = by_heads(call);
    try {
      Constraints inner_needs{inner};
      std::vector<TensorType> outputs = infer(inner, inner_needs);
      Shape& y = outputs[0].shape;
      needs.kept.insert(needs.kept.end(), inner_needs.kept.begin(), inner_needs.kept.end());
      y = {y[0], y[2], y[1].size * y[3].size};
      return outputs;
    } catch (const Error& error) {
      throw Error(error.kind(), fmt::format("with the heads taken apart, {}", error.what()));
    }
  };
  op.build = [build = attention.build](const BuildContext& context) {
    const OpCall inner = by_heads(context.call);
    return build(HeadsApart(context, inner));
  };
  op.schedules = [schedules = attention.schedules](const OpCall& call, const Target& target) {
    return schedules(by_heads(call), target);
  };
  op.traits.kind = OpTraits::Kind::multi_head_attention;
  ops.add(op);
}

}  // namespace heddle::ops::attention
