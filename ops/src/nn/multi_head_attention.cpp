// `nn.attention` on views that take each token's heads apart.
#include "builtin.hpp"
#include "excerpts.hpp"
#include "nn/attention.hpp"

namespace heddle::detail::inline ops {
namespace of_multi_head_attention {

bool has_heads(std::string_view operand) {
  return operand == "q" || operand == "k" || operand == "v";
}

int64_t heads_of(const OpCall& call, std::string_view operand) {
  if (!call.attributes.has("heads")) reject("the attribute heads is needed");
  const bool is_kv = (operand == "k" || operand == "v") && call.attributes.has("kv_heads");
  const std::string_view attribute = is_kv ? "kv_heads" : "heads";
  const int64_t heads = call.attributes.integer(attribute);
  if (heads < 1 || heads > kMaxDim)
    reject("{} is {}, and must be from 1 to {}", attribute, heads, kMaxDim);
  return heads;
}

/// The same call with q, k, v and y as [B,H,S,D].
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
  for (TensorType& y : inner.outputs) y.shape = {q[0], q[1], q[2], inner.input("v").dim(3)};
  return inner;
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

/// [B,first,second,size] becomes [B,second,first,size].
template <class Value>
std::vector<Value> swap_axes(const std::vector<Value>& values, int64_t first, int64_t second,
                             int64_t size) {
  std::vector<Value> swapped(values.size());
  for (int64_t i = 0; i < int64_t(values.size()); ++i) {
    const int64_t line = i / size;
    swapped[((line / second / first * second + line % second) * first + line / second % first) *
                size +
            i % size] = values[i];
  }
  return swapped;
}

std::vector<Expected> reference(const OpCall& call, const Named<HostTensor>& inputs) {
  const OpCall inner = by_heads(call);
  Named<HostTensor> apart = inputs;
  for (auto& [name, tensor] : apart) {
    const Shape& shape = inner.input(name).shape;
    if (has_heads(name))
      tensor = HostTensor::from_values(
          {f32, shape}, swap_axes(tensor.values(), shape[2].size, shape[1].size, shape[3].size));
  }
  const Shape& y = inner.outputs[0].shape;
  return {{swap_axes(attention_on_host(inner, apart)[0].values, y[1].size, y[2].size, y[3].size)}};
}

Excerpt excerpt(const ExcerptRequest& request) {
  const OpCall inner = by_heads(request.call);
  const Picks& wanted = request.wanted;
  const Picks apart = {
      wanted[0], sorted_set(divided(wanted[2], inner.outputs[0].dim(3).size)), wanted[1], {0}};
  Excerpt excerpt = attention_excerpt({inner, 0, apart, request.read});
  excerpt.attributes = {{"heads", std::to_string(apart[1].size())},
                        {"kv_heads", std::to_string(excerpt.operands["k"][1].size())}};
  const auto join = [](Picks& picks) {
    picks = {picks[0], picks[2], indices_of_runs(picks[1], std::ssize(picks[3]))};
  };
  join(excerpt.outputs[0]);
  for (const char* operand : {"q", "k", "v"}) join(excerpt.operands[operand]);
  return excerpt;
}

std::vector<Case> cases() {
  const CaseData large = data::uniform(-4, 4);
  return {
      {"golden",
       {{"q", "f32[1,1,2]", data::values({1, 0})},
        {"k", "f32[1,2,2]", data::values({0, 5, std::log(3), 7})},
        {"v", "f32[1,2,2]", data::values({4, 10, 8, 20})}},
       {{"heads", "2"}},
       {data::values({7, 15})}},
      {"heads share blocks",
       {{"q", "f16[2,9,64]", large},
        {"k", "q8_0[2,9,32]"},
        {"v", "f16[2,9,32]"},
        {"sinks", "f32[4]"}},
       {{"heads", "4"}, {"kv_heads", "2"}, {"causal", "true"}}},
      {"odd head sizes, named tokens",
       {{"q", "f32[1,s,18]", large},
        {"k", "f16[1,t,18]"},
        {"v", "q4s/b4[1,t,15]"},
        {"mask", "bool[3,1,t]"},
        {"kv_len", "i32[1]", data::values({10})}},
       {{"heads", "3"}},
       {},
       {{"s", 3}, {"t", 12}}},
  };
}

}  // namespace of_multi_head_attention

OpEntry multi_head_attention_op() {
  using namespace of_multi_head_attention;
  const OpEntry attention = attention_op();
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
      const TensorType y = infer(inner, inner_needs)[0];
      needs.kept.insert(needs.kept.end(), inner_needs.kept.begin(), inner_needs.kept.end());
      return std::vector{
          TensorType{y.element, {y.dim(0), y.dim(2), y.dim(1).size * y.dim(3).size}}};
    } catch (const Error& error) {
      fail(error.kind(), "with the heads taken apart, {}", error.what());
    }
  };
  op.build = [build = attention.build](const BuildContext& context) {
    const OpCall inner = by_heads(context.call);
    return build(HeadsApart(context, inner));
  };
  op.schedules = [schedules = attention.schedules](const OpCall& call, const Target& target) {
    return schedules(by_heads(call), target);
  };
  op.reference = SampledReference{reference, excerpt};
  op.cases = cases;
  op.traits.kind = OpTraits::Kind::multi_head_attention;
  return op;
}

}  // namespace heddle::detail::inline ops
