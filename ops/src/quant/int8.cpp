#include "builtin.hpp"

namespace heddle::detail::inline ops {
namespace {

const TensorType& vector_of(const OpCall& call, std::string_view operand, Scalar type) {
  const TensorType& given = call.input(operand);
  require(given.element == type && given.rank() == 1, call, operand, fmt::format("{}[n]", type));
  return given;
}

uint32_t columns(const Attributes& attributes) {
  const int64_t cols = attributes.integer("cols");
  if (cols < 1 || cols > kMaxDim) reject("cols is {}, and must be from 1 to {}", cols, kMaxDim);
  return uint32_t(cols);
}

}  // namespace

OpEntry int8_pack_op() {
  return {
      .id = "quant.int8_pack",
      .category = "quant",
      .summary = "Keeps the low 8 bits of each value",
      .inputs = {{"input", "u32[n]"}},
      .outputs = {"output"},
      .infer = [](const OpCall& call,
                  Constraints&) { return std::vector{vector_of(call, "input", u32)}; },
      .value =
          [](const Named<Source>& inputs, const Attributes&) {
            return inputs.at("input").map(u32,
                                          [](Expr value, const Coords&) { return value & 0xff; });
          },
      .reference =
          [](const OpCall&, const Named<HostTensor>& inputs) {
            Expected output;
            for (const double value : inputs.at("input").values())
              output.values.emplace_back(std::fmod(value, 256));
            return std::vector{output};
          },
      .cases =
          [] {
            const CaseData any = data::uniform(0, UINT32_MAX);
            return std::vector<Case>{
                {"golden",
                 {{"input", "u32[4]", data::values({255, 256, 1, 0})}},
                 {},
                 {data::values({255, 0, 1, 0})}},
                {"one", {{"input", "u32[1]", any}}},
                {"empty", {{"input", "u32[0]"}}},
                {"named", {{"input", "u32[n]", any}}, {}, {}, {{"n", 1001}}},
                {"unaligned", {{"input", "u32[260]", any}}, {}, {}, {}, true},
                {"saturating dtype", {{"input", "u32[67]", any}}, {{"dtype", "i8"}}},
            };
          },
  };
}

OpEntry int8_unpack_op() {
  return {
      .id = "quant.int8_unpack",
      .category = "quant",
      .summary = "Turns unsigned values into floats, with a scale for each `cols` of them",
      .inputs = {{"packed", "u32[n]"}, {"scales", "f32[ceil(n/cols)]"}},
      .outputs = {"output"},
      .attributes = {{"cols", "how many values share a scale"}},
      .infer =
          [](const OpCall& call, Constraints& needs) {
            const Dim& count = vector_of(call, "packed", u32).dim(0);
            const int64_t cols = columns(call.attributes);
            const Dim& scales = vector_of(call, "scales", f32).dim(0);
            const Dim needed = ceil_div(count, cols);
            needs.require(equal(scales, needed), "scales",
                          fmt::format("f32[{}] for {} values with cols={}", to_string(needed),
                                      to_string(count), cols));
            return std::vector{TensorType{f32, {count}}};
          },
      .value =
          [](const Named<Source>& inputs, const Attributes& attributes) {
            return inputs.at("packed").map(
                f32, [scales = inputs.at("scales"), cols = columns(attributes)](Expr value,
                                                                                const Coords& at) {
                  return cast(f32, value) * scales.at({at[0] / cols});
                });
          },
      .reference =
          [](const OpCall& call, const Named<HostTensor>& inputs) {
            const std::vector<double> scales = inputs.at("scales").values();
            const int64_t cols = call.attributes.integer("cols");
            Expected output;
            for (const double value : inputs.at("packed").values())
              output.values.push_back(rounded(value) * scales[output.values.size() / cols]);
            return std::vector{output};
          },
      .cases =
          [] {
            return std::vector<Case>{
                {"golden",
                 {{"packed", "u32[4]", data::values({10, 20, 30, 40})},
                  {"scales", "f32[2]", data::values({0.5, 2})}},
                 {{"cols", "2"}},
                 {data::values({5, 10, 60, 80})}},
                {"short last row",
                 {{"packed", "u32[n]"}, {"scales", "f32[r]"}},
                 {{"cols", "7"}},
                 {},
                 {{"n", 1000}, {"r", 143}}},
                {"unsigned",
                 {{"packed", "u32[128]", data::uniform(0, UINT32_MAX)}, {"scales", "f32[1]"}},
                 {{"cols", "500"}}},
                {"unaligned f16",
                 {{"packed", "u32[96]"}, {"scales", "f32[96]"}},
                 {{"cols", "1"}, {"dtype", "f16"}},
                 {},
                 {},
                 true},
                {"empty", {{"packed", "u32[0]"}, {"scales", "f32[0]"}}, {{"cols", "3"}}},
            };
          },
  };
}

}  // namespace heddle::detail::inline ops
