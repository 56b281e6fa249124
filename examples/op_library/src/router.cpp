// An op made of built-in parts: a matmul into scratch memory, then a softmax out of it.
#include <algorithm>
#include <cmath>

#include "golden.hpp"
#include "heddle/ops/parts.hpp"
#include "library.hpp"

namespace example {
namespace {

using namespace heddle;

std::vector<TensorType> infer(const OpCall& call) {
  const TensorType& x = call.input("x");
  const TensorType& w = call.input("w");
  if (x.rank() != 2 || w.rank() != 2 || !x.dim(1).may_equal(w.dim(1)) ||
      !is_float(x.element.scalar()) || !is_float(w.element.scalar())) {
    throw Error(ErrorKind::input, "'x' is " + to_string(x) + " and 'w' is " + to_string(w) +
                                      ", and they must be floats of [M,K] and [E,K]");
  }
  return {{x.element.scalar(), {x.dim(0), w.dim(0)}}};
}

std::vector<Schedule> schedules(const OpCall& call, const Target& target) {
  const TensorType& x = call.input("x");
  const TensorType& w = call.input("w");
  return matmul_schedules({.m = x.dim(0).size,
                           .n = w.dim(0).size,
                           .k = x.dim(1).size,
                           .transpose_b = true,
                           .a = x.element,
                           .b = w.element,
                           .batch_invariant = call.attributes.flag("batch_invariant"),
                           .is_copyable = !x.dim(1).is_named()},
                          target);
}

std::vector<Program> build(const BuildContext& context) {
  const Shape& shape = context.call.outputs[0].shape;
  const auto logits = [&](Builder& builder, Access access) {
    return Scratch(builder, "logits", access, f32, extents_of(builder, shape));
  };
  const auto operands = [&](Builder& builder) {
    return MatmulOperands{context.source(builder, "x"), context.source(builder, "w"), true,
                          logits(builder, Access::write).sink()};
  };
  std::vector<Program> programs = matmul("example.router.logits", operands, context.schedule);

  Builder builder("example.router");
  softmax(logits(builder, Access::read).source(), context.sink(builder),
          softmax_schedules(shape[1].size, true, context.target)[0]);
  programs.push_back(builder.finish());
  return programs;
}

/// `softmax` is `nn.softmax`, whose host reference knows the bounds of that loop.
Expected reference(const OpEntry& softmax, const OpCall& call, const Named<HostTensor>& inputs) {
  const std::vector<double> x = inputs.at("x").values();
  const std::vector<double> w = inputs.at("w").values();
  const TensorType type{f32, call.outputs[0].shape};
  const int64_t experts = type.dim(1).size;
  const int64_t depth = call.input("x").dim(1).size;

  std::vector<double> logits;
  std::vector<double> doubt(type.dim(0).size);  // The most that a logit of each row may be off.
  for (int64_t i = 0; i < type.count(); ++i) {
    const Estimate logit =
        dot(std::span(x).subspan(i / experts * depth, depth),
            std::span(w).subspan(i % experts * depth, depth), call.input("x").element.scalar());
    logits.push_back(logit.value);
    doubt[i / experts] = std::max(doubt[i / experts], logit.error + rounded(logit.value).error);
  }
  Expected y = softmax.reference(softmax.resolve({{"x", type}}, {}),
                                 {{"x", HostTensor::from_values(type, logits)}})[0];
  // Moving each logit by at most d changes a share by a factor of at most exp(2d).
  for (int64_t i = 0; i < type.count(); ++i) {
    Estimate& share = y.values[i];
    share.error += (share.value + share.error) * std::expm1(2 * doubt[i / experts]);
  }
  return y;
}

std::vector<Case> cases() {
  return {
      {.name = "golden",
       .inputs = {{"x", "f32[2,256]", golden::input(7)}, {"w", "tq2_0[3,256]", golden::ternary()}},
       .golden = {golden::router()}},
      {.name = "named rows, strided",
       .inputs = {{"x", "f16[m,72]"}, {"w", "f16[21,72]"}},
       .sizes = {{"m", 11}},
       .strided = true},
  };
}

}  // namespace

OpEntry router_op(const Registry& registry) {
  OpEntry op;
  op.id = "example.router";
  op.category = "example";
  op.summary = "Each token's share for each expert: softmax(x w^T)";
  op.inputs = {{"x", "[M,K]"}, {"w", "[E,K], in any format"}};
  op.infer = infer;
  op.schedules = schedules;
  op.build = build;
  op.reference = [softmax = registry.find("nn.softmax")](const OpCall& call,
                                                         const Named<HostTensor>& inputs) {
    return std::vector{reference(softmax, call, inputs)};
  };
  op.cases = cases;
  return op;
}

}  // namespace example
