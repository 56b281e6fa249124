#include <algorithm>
#include <array>
#include <cfloat>

#include "builtin.hpp"
#include "quant/quantize_kernels.hpp"
#include "quant/scheme_cases.hpp"

namespace heddle::detail {
namespace {

// The golden bytes and values of the GGUF formats were made from these inputs by gguf 0.19.
constexpr std::string_view kQ4Block = "40b8bf269c046ad148ae258ce369c137ad15";
constexpr std::string_view kQ8Block =
    "4928941eb943de69049f29c44eea740faa34cf5af57f1ab540db65009b25c04be670";
double golden_input(int64_t i) { return double(i * 37 % 64 - 29) / 8; }

constexpr std::array<std::string_view, 14> kFormats = {
    "q4_0",       "q8_0",           "q8s",         "q8f/row/f16", "q8s/b16", "q8f/b7",
    "q4s/row",    "q4f/tensor/f16", "q4s/b32/f16", "q4f/b12",     "q2s/b64", "q2f/row",
    "q2f/b3/f16", "q2s/tensor/f16"};

/// A shape whose last block and last word are short, where the format allows that.
std::string awkward_shape(std::string_view format) {
  return format.ends_with("_0") ? "[3,5,96]" : "[3,5,77]";
}

void check_given(const OpCall& call, const TensorType& output, const std::string& operand,
                 Scalar type) {
  if (!call.has(operand)) return;
  const Format& format = *output.element.format();
  if (format.scheme() == nullptr)
    reject("'{}' cannot be given for {}, which computes its own", operand, format.name());
  const std::vector<Plane> planes = format.planes();
  const auto plane = std::ranges::find(planes, "." + operand, &Plane::suffix);
  if (plane == planes.end())
    reject("'{}' cannot be given for {}, which has none", operand, format.name());
  const TensorType& given = call.input(operand);
  if (plane->single && given == TensorType{type, {}}) return;
  require(given.element == type && given.rank() == (plane->single ? 1 : output.rank()), call,
          operand, fmt::format("{}, in the shape of the format's scales", type));
  if (output.has_names() || given.has_names()) return;
  const std::vector<int64_t> sizes = contiguous_planes(output)[1].shape;
  const TensorType wanted{type, {sizes.begin(), sizes.end()}};
  require(given == wanted, call, operand, to_string(wanted));
}

std::vector<TensorType> infer_quantize(const OpCall& call) {
  require_floats(call, "x");
  const TensorType output{parse_element(call.attributes.text("format"), call.formats),
                          call.input("x").shape};
  const Format* format = output.element.format();
  if (format == nullptr)
    reject("format is {}, and must be a quantised format such as q4_0 or q8s/row",
           to_string(output.element));
  validate(output);
  check_given(call, output, "scales", f32);
  check_given(call, output, "zeros", u8);
  return {output};
}

template <class Number>
std::vector<Number> values_of(const Named<HostTensor>& inputs, std::string_view operand) {
  const auto found = inputs.find(operand);
  if (found == inputs.end()) return {};
  const std::vector<double> values = found->second.values();
  return {values.begin(), values.end()};
}

std::vector<Expected> quantize_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  const TensorType& type = call.outputs[0];
  const std::vector<Bytes> planes = type.element.format()->encode(
      type, values_of<float>(inputs, "x"),
      {values_of<float>(inputs, "scales"), values_of<uint8_t>(inputs, "zeros")});
  return {{{}, HostTensor(type, planes)}};
}

/// Each row of 32 is a block with something that a quantiser can get wrong.
double hard_input(int64_t index) {
  const double ordinary = golden_input(index);
  const int64_t at = index % 32;
  switch (index / 32) {
    case 0: return 0;
    case 1: return at == 3 ? NAN : at == 9 ? kInfinity : at == 20 ? -kInfinity : ordinary;
    case 2: return ordinary * 1e-39;
    case 3: return ordinary * 1e-7;
    case 4: return ordinary * (FLT_MAX / 5);
    case 5: return at == 0 ? -127 : double(at) - 15.5;
    case 6: return at == 0 ? -0.0 : at == 5 ? NAN : 0;
    default: return at % 2 == 0 ? -ordinary : ordinary * 1e6;
  }
}

std::vector<Case> quantize_cases() {
  std::vector<Case> cases = {
      {"golden q4_0",
       {{"x", "f32[1,32]", data::by_index(golden_input)}},
       {{"format", "q4_0"}},
       {data::hex({std::string(kQ4Block)})}},
      {"golden q8_0",
       {{"x", "f32[1,32]", data::by_index(golden_input)}},
       {{"format", "q8_0"}},
       {data::hex({std::string(kQ8Block)})}},
      // NumPy's float32 division puts the first, second, fourth and seventh exactly on ties.
      {"a negative amax lands on a tie",
       {{"x", "f32[8]", data::values({-0.7, 0.7, 0.31, -0.14, 0.05, 0.6, -0.42, 0})}},
       {{"format", "q4f"}},
       {data::hex({"78e3610c", "8c25bf3d"})}},
      {"a short last word",
       {{"x", "f32[13]", data::values({1, 2, 3, 4, 5, 6, 7, -1, -2, -3, -4, -5, -6})}},
       {{"format", "q4s"}},
       {data::hex({"214365f7debc0a00", "0000803f"})}},
      {"a block of zeros",
       {{"x", "f32[8]", data::values({0, 0, 0, 0, 127, -127, 0.5, 1.5})}},
       {{"format", "q8s/b4"}},
       {data::hex({"000000007f810002", "000000000000803f"})}},
      {"static tensor",
       {{"x", "f16[4,33]"}, {"scales", "f32[1]", data::values({0.004})}},
       {{"format", "q8s"}}},
      {"a scale with no axes",
       {{"x", "f32[4]", data::values({1, -0.75, 99, 0.25})},
        {"scales", "f32[]", data::values({0.5})}},
       {{"format", "q8s"}},
       {data::hex({"02fe7f00", "0000003f"})}},
      {"static blocks",
       {{"x", "f32[2,40]"}, {"scales", "f32[2,3]", data::values({0.1, 0, 1e-9, -0.3, 1e9, NAN})}},
       {{"format", "q4f/b16/f16"}}},
      {"many pieces", {{"x", "bf16[9,1000]"}}, {{"format", "q8f"}}},
      {"long rows", {{"x", "f16[3,5000]"}}, {{"format", "q8s/row"}}},
      {"named", {{"x", "f32[m,k]"}}, {{"format", "q4s/b32"}}, {}, {{"m", 5}, {"k", 70}}},
      {"named blocks", {{"x", "f32[m,k]"}}, {{"format", "q4_0"}}, {}, {{"m", 5}, {"k", 96}}},
      {"strided", {{"x", "f16[2,3,40]"}}, {{"format", "q4s/b16/f16"}}, {}, {}, true},
      {"strided blocks", {{"x", "f32[3,64]"}}, {{"format", "q8_0"}}, {}, {}, true},
      {"from a format", {{"x", "q8_0[2,64]"}}, {{"format", "q4s/row"}}},
      {"empty rows", {{"x", "f32[3,0]"}}, {{"format", "q8s/row"}}},
      {"empty", {{"x", "f32[0,8]"}}, {{"format", "q8s"}}},
  };
  for (const std::string_view format : kFormats)
    cases.push_back({std::string(format),
                     {{"x", "f32" + awkward_shape(format)}},
                     {{"format", std::string(format)}}});
  for (const std::string format : {"q4_0", "q8_0", "q8s/row", "q4f/b32/f16", "q2s/row",
                                   "q4a/row/bf16", "e4m3/row/ue8m0/native"}) {
    cases.push_back({"extremes to " + format,
                     {{"x", "f32[8,32]", data::by_index(hard_input)}},
                     {{"format", format}}});
  }
  add_scheme_quantize_cases(cases);
  return cases;
}

std::vector<Case> dequantize_cases() {
  std::vector<Case> cases = {
      {"golden q4_0",
       {{"x", "q4_0[32]", data::hex({std::string(kQ4Block)})}},
       {},
       {data::values({-3.71875, 1.0625,  -2.125,   2.125,   -1.0625,  3.71875, 0,
                      -3.1875,  1.59375, -2.125,   2.65625, -0.53125, 3.71875, 0.53125,
                      -2.65625, 1.59375, -1.59375, 3.1875,  -0.53125, 4.25,    1.0625,
                      -2.65625, 2.125,   -1.0625,  3.1875,  0,        -3.1875, 1.0625,
                      -2.125,   2.65625, -1.0625,  3.71875})}},
      {"a subnormal f16 scale",
       {{"x", "q8_0[32]", data::hex({"01007f81" + std::string(60, '0')})}},
       {},
       {data::by_index([](int64_t i) {
         return (i == 0 ? 127 : i == 1 ? -127 : 0) * 0x1p-24;
       })}},
      {"a short last word",
       {{"x", "q4s[13]", data::hex({"214365f7debc0a00", "0000803f"})}},
       {},
       {data::values({1, 2, 3, 4, 5, 6, 7, -1, -2, -3, -4, -5, -6})}},
      {"a block of zeros",
       {{"x", "q8s/b4[8]", data::hex({"000000007f810002", "000000000000803f"})}},
       {},
       {data::values({0, 0, 0, 0, 127, -127, 0, 2})}},
      {"every 2-bit code",
       {{"x", "q2f/tensor/f16[4]", data::hex({"e4000000", "0038"})}},
       {},
       {data::values({0, 0.5, -1, -0.5})}},
      {"to f16", {{"x", "q4s/b32/f16[7,128]"}}, {{"dtype", "f16"}}},
      {"to bf16", {{"x", "q8s/row[7,33]"}}, {{"dtype", "bf16"}}},
      {"named", {{"x", "q4_0[m,k]"}}, {}, {}, {{"m", 3}, {"k", 160}}},
      {"strided", {{"x", "q4s/b16/f16[2,3,40]"}}, {}, {}, {}, true},
      {"strided blocks", {{"x", "q4_0[3,64]"}}, {{"dtype", "f16"}}, {}, {}, true},
      {"empty", {{"x", "q8_0[0,32]"}}},
  };
  for (const std::string_view format : kFormats)
    cases.push_back({std::string(format), {{"x", std::string(format) + awkward_shape(format)}}});
  add_scheme_dequantize_cases(cases);
  return cases;
}

}  // namespace

OpEntry quantize_op() {
  return {
      .id = "quant.quantize",
      .category = "quant",
      .summary = "Quantises, to the same bytes on every device",
      .inputs = {{"x", "floats", false, Reads::few_times},
                 {"scales", "f32, in the shape of a scheme's scales; if absent they are computed",
                  true},
                 {"zeros",
                  "u8, in the same shape, for an affine scheme; if absent they are computed",
                  true}},
      .attributes = {{"format", "such as q4_0 or q8s/row"}},
      .infer = infer_quantize,
      .build = build_quantize,
      .reference = quantize_on_host,
      .cases = quantize_cases,
  };
}

OpEntry dequantize_op() {
  return {
      .id = "quant.dequantize",
      .category = "quant",
      .summary = "Decodes a quantised tensor",
      .inputs = {{"x", "a quantised tensor"}},
      .infer =
          [](const OpCall& call) {
            require(call.input("x").element.format() != nullptr, call, "x",
                    "in a quantised format, such as q4_0 or q8s/row");
            return std::vector{TensorType{f32, call.input("x").shape}};
          },
      .value = [](const Named<Source>& inputs, const Attributes&) { return inputs.at("x"); },
      .reference =
          [](const OpCall&, const Named<HostTensor>& inputs) {
            const std::vector<double> values = inputs.at("x").values();
            return std::vector{Expected{{values.begin(), values.end()}}};
          },
      .cases = dequantize_cases,
  };
}

}  // namespace heddle::detail
