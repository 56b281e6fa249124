// An attention variant, by the score hook. ALiBi lowers each score by its head's slope times the
// distance from the query to the key.
#include <algorithm>
#include <cmath>

#include "golden.hpp"
#include "heddle/ops/parts.hpp"
#include "library.hpp"

namespace example {
namespace {

using namespace heddle;

std::vector<Program> build(const BuildContext& context) {
  return flash_attention(context, [&](Builder& builder) -> ScoreHook {
    return [slopes = context.source(builder, "slopes")](Expr score, const ScoreSite& site) {
      const Expr distance = abs(site.position - cast(i32, site.key));
      return score - slopes.at({site.head}) * cast(f32, distance);
    };
  });
}

void check_slopes(const OpCall& call) {
  const TensorType& slopes = call.input("slopes");
  const TensorType wanted{f32, {call.input("q").dim(1)}};
  if (slopes.element != f32 || slopes.rank() != 1 || !slopes.dim(0).may_equal(wanted.dim(0))) {
    throw Error(ErrorKind::input,
                "'slopes' is " + to_string(slopes) + ", and must be " + to_string(wanted));
  }
}

/// The biases, written out as [B,H,S,T].
HostTensor mask_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  const Shape& q = call.input("q").shape;
  const int64_t keys = call.input("k").dim(2).size;
  const std::vector<double> lengths =
      call.has("kv_len") ? inputs.at("kv_len").values() : std::vector(q[0].size, double(keys));
  const bool is_at_end = call.attributes.text("causal") == "bottom_right";
  std::vector<double> biases;
  for (const double length : lengths) {
    const int64_t first = is_at_end ? std::clamp<int64_t>(int64_t(length), 0, keys) - q[2].size : 0;
    for (const double slope : inputs.at("slopes").values()) {
      for (int64_t i = 0; i < q[2].size * keys; ++i)
        biases.push_back(-slope * double(std::abs(first + i / keys - i % keys)));
    }
  }
  return HostTensor::from_values({f32, {q[0], q[1], q[2], keys}}, biases);
}

double largest_finite(const HostTensor& tensor) {
  double largest = 0;
  for (const double value : tensor.values())
    largest = std::max(largest, std::isfinite(value) ? std::abs(value) : 0);
  return largest;
}

/// It is plain attention with that mask, and the host reference of that shares no code with
/// kernels.
Expected reference(const OpEntry& plain, OpCall call, Named<HostTensor> inputs) {
  const HostTensor mask = mask_on_host(call, inputs);
  call.inputs.emplace("mask", mask.type());
  inputs.emplace("mask", mask);
  Expected y = plain.reference(call, inputs)[0];
  // The kernel rounds each bias, and so did the mask. Moving each score by at most d changes a
  // weight by a factor of at most exp(2d).
  const double doubt = 2 * kF32Ulp * largest_finite(mask);
  const double more = std::expm1(2 * doubt) * largest_finite(inputs.at("v"));
  for (Estimate& value : y.values) value.error += more;
  return y;
}

std::vector<Case> cases() {
  const CaseData slopes = data::uniform(0, 0.5);
  return {
      {.name = "golden",
       .inputs = {{"q", "f32[1,2,3,4]", golden::input(0)},
                  {"k", "f32[1,2,3,4]", golden::input(30)},
                  {"v", "f32[1,2,3,4]", golden::input(60)},
                  {"slopes", "f32[2]", data::values({0x1p-4, 0x1p-8})}},
       .attributes = {{"causal", "top_left"}},
       .golden = {golden::alibi_attention()}},
      {.name = "both ways, over many tiles",
       .inputs = {{"q", "f16[1,2,35,16]"},
                  {"k", "f16[1,2,70,16]"},
                  {"v", "f16[1,2,70,16]"},
                  {"slopes", "f32[2]", slopes}}},
      {.name = "decoding from a quantised cache",
       .inputs = {{"q", "f32[2,4,1,32]"},
                  {"k", "q8_0[2,2,t,32]"},
                  {"v", "q8_0[2,2,t,32]"},
                  {"slopes", "f32[4]", slopes},
                  {"kv_len", "i32[2]", data::values({37, 9})}},
       .attributes = {{"causal", "bottom_right"}},
       .sizes = {{"t", 40}}},
  };
}

}  // namespace

OpEntry alibi_attention_op(const Registry& registry) {
  const OpEntry& plain = registry.find("nn.flash_attention");
  OpEntry op = plain;
  op.id = "example.alibi_attention";
  op.category = "example";
  op.summary = "Flash attention with linear biases";
  *std::ranges::find(op.inputs, "mask", &OperandSpec::name) = {"slopes", "f32[H]"};
  op.infer = [infer = plain.infer](const OpCall& call) {
    std::vector<TensorType> outputs = infer(call);
    check_slopes(call);
    return outputs;
  };
  op.build = build;
  op.reference = [plain](const OpCall& call, const Named<HostTensor>& inputs) {
    return std::vector{reference(plain, call, inputs)};
  };
  op.cases = cases;
  return op;
}

}  // namespace example
