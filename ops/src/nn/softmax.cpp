#include <cfloat>

#include "builtin.hpp"
#include "excerpts.hpp"
#include "heddle/ops/parts.hpp"
#include "heddle/ops/rows.hpp"
#include "math/arithmetic.hpp"
#include "nn/softmax_reference.hpp"

namespace heddle::detail::inline ops {
namespace of_softmax {

size_t axis_of_x(const OpCall& call) { return axis_of(call.attributes, call.input("x").rank()); }

std::vector<Program> build(const BuildContext& context) {
  Builder builder("nn.softmax");
  const Source x = along(context.source(builder, "x"), axis_of_x(context.call));
  softmax(x, along(context.sink(builder), axis_of_x(context.call)), context.schedule);
  return {builder.finish()};
}

std::vector<Expected> reference(const OpCall& call, const Named<HostTensor>& inputs) {
  const std::vector<double> x = inputs.at("x").values();
  const Shape& shape = call.input("x").shape;
  const size_t axis = axis_of_x(call);
  const auto length = size_t(shape[axis].size);
  const auto stride = size_t(planned_count(std::span(shape).subspan(axis + 1)));
  const double error = term_error(call.input("x").element, x);
  Expected expected{std::vector<Estimate>(x.size())};
  for (size_t row = 0; row * length < x.size(); ++row) {
    const size_t first = row / stride * stride * length + row % stride;
    std::vector<Estimate> logits;
    for (size_t i = 0; i < length; ++i) logits.emplace_back(x[first + i * stride], error);
    const HostSoftmax weights = softmax_on_host(logits);
    for (size_t i = 0; i < length; ++i) expected.values[first + i * stride] = weights.share(i);
  }
  return {expected};
}

std::vector<Case> cases() {
  const CaseData wide = data::uniform(-8, 8);
  return {
      {"golden",
       {{"x", "f32[2,2]", data::values({0, std::log(3), 5, 5})}},
       {},
       {data::values({0.25, 0.75, 0.5, 0.5})}},
      {"a row of -inf",
       {{"x", "f32[2,3]",
         data::values({-kInfinity, -kInfinity, -kInfinity, -kInfinity, 7, -kInfinity})}},
       {},
       {data::values({0, 0, 0, 0, 1, 0})}},
      {"huge logits",
       {{"x", "f32[2,2]", data::values({-FLT_MAX, -FLT_MAX, FLT_MAX, -FLT_MAX})}},
       {},
       {data::values({0.5, 0.5, 1, 0})}},
      {"NaN stays in its row", {{"x", "f32[2,3]", data::values({1, NAN, 2, 1, 2, 3})}}},
      {"short rows", {{"x", "f32[301,3]", wide}}},
      {"long rows", {{"x", "f32[3,2052]", wide}}},
      {"f16", {{"x", "f16[2,7,77]", wide}}},
      {"the middle axis", {{"x", "bf16[3,17,12]", wide}}, {{"axis", "1"}, {"dtype", "f32"}}},
      {"the first axis", {{"x", "f32[20,2,5]", wide}}, {{"axis", "-3"}}},
      {"named", {{"x", "f32[m,n]", wide}}, {}, {}, {{"m", 9}, {"n", 130}}},
      {"strided", {{"x", "f16[4,5,24]", wide}}, {}, {}, {}, true},
      {"quantised", {{"x", "q8_0[3,64]", wide}}},
      {"products too large for their roundings to cancel",
       {{"x", "q8s/row[4,8]", data::uniform(1e7, 1e8)}}},
      {"empty", {{"x", "f32[4,0]"}}},
  };
}

}  // namespace of_softmax

OpEntry softmax_op() {
  using namespace of_softmax;
  return {
      .id = "nn.softmax",
      .category = "nn",
      .summary = "Softmax along an axis. A row of -inf gives zeros",
      .inputs = {{"x", "floats", false, Reads::few_times}},
      .attributes = {{"axis", "negative counts from the last", "-1"}},
      .infer =
          [](const OpCall& call, Constraints&) {
            require_floats(call, "x");
            axis_of_x(call);
            return std::vector{TensorType{call.input("x").element.scalar(), call.input("x").shape}};
          },
      .build = build,
      .schedules =
          [](const OpCall& call, const Target& target) {
            const size_t axis = axis_of_x(call);
            return softmax_schedules(call.input("x").shape[axis].size,
                                     axis + 1 == call.input("x").rank(), target);
          },
      .reference = SampledReference{reference, excerpt_of_rows},
      .cases = cases,
      .traits = {OpTraits::Kind::softmax},
  };
}

}  // namespace heddle::detail::inline ops
