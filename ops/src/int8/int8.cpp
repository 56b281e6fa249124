#include "builtin.hpp"

namespace heddle::ops::int8 {

const TensorType& vector_of(const OpCall& call, std::string_view operand, Scalar type) {
  const TensorType& given = call.input(operand);
  require(given.element == type && given.rank() == 1, call, operand, to_string(type) + "[n]");
  return given;
}

uint32_t columns(const Attributes& attributes) {
  const int64_t cols = attributes.integer("cols");
  if (cols < 1 || cols > kMaxDim) reject("cols is {}, and must be from 1 to {}", cols, kMaxDim);
  return uint32_t(cols);
}

OpEntry int8_pack_op() {
  return {
      .id = "quant.int8_pack",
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
  };
}

OpEntry int8_unpack_op() {
  return {
      .id = "quant.int8_unpack",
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
  };
}

void add_entries(Entries& ops) {
  ops.add(int8_pack_op());
  ops.add(int8_unpack_op());
}

}  // namespace heddle::ops::int8
