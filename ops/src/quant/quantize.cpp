#include <algorithm>
#include <array>
#include <cfloat>
#include <cstring>

#include "builtin.hpp"
#include "heddle/registry/excerpt.hpp"
#include "quant/quantize_kernels.hpp"
#include "quant/scheme_cases.hpp"
#include "quant/scheme_rounding.hpp"

namespace heddle::detail::inline ops {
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

void check_given(Constraints& needs, const TensorType& output, const std::string& operand,
                 Scalar type) {
  const OpCall& call = needs.call;
  if (!call.has(operand)) return;
  const Format& format = *output.element.format();
  if (format.scheme() == nullptr)
    reject("'{}' cannot be given for {}, which computes its own", operand, format.name());
  const std::vector<Plane> planes = format.planes();
  const auto plane = std::ranges::find(planes, "." + operand, &Plane::suffix);
  if (plane == planes.end())
    reject("'{}' cannot be given for {}, which has none", operand, format.name());
  const TensorType& given = call.input(operand);
  if (given == TensorType{type, {}}) return;
  require(given.element == type && given.rank() == (plane->single ? 1 : output.rank()), call,
          operand, fmt::format("{}, in the shape of the format's scales", type));
  const Shape wanted = plane_shape(planes[1], output.shape);
  needs.require_shape(operand, {wanted.begin(), wanted.end()}, to_string(TensorType{type, wanted}));
}

std::vector<TensorType> infer_quantize(const OpCall& call, Constraints& needs) {
  require_floats(call, "x");
  const TensorType output{parse_element(call.attributes.text("format"), call.formats),
                          call.input("x").shape};
  const Format* format = output.element.format();
  if (format == nullptr)
    reject("format is {}, and must be a quantised format such as q4_0 or q8s/row",
           to_string(output.element));
  validate(output);
  if (call.attributes.flag("keep_nan") &&
      (format->scheme() == nullptr || !can_keep_nan(*format->scheme()))) {
    reject("keep_nan needs a scheme with scales or with a code for NaN, which {} is not",
           format->name());
  }
  check_given(needs, output, "scales", f32);
  check_given(needs, output, "zeros", u8);
  return {output};
}

template <class Number>
std::vector<Number> values_of(const Named<HostTensor>& inputs, std::string_view operand) {
  const auto found = inputs.find(operand);
  if (found == inputs.end()) return {};
  const std::vector<double> values = found->second.values();
  return {values.begin(), values.end()};
}

/// One for each group, if any are given.
template <class Number>
std::vector<Number> given_parts(const Named<HostTensor>& inputs, std::string_view operand,
                                const TensorType& type) {
  std::vector<Number> parts = values_of<Number>(inputs, operand);
  if (parts.size() == 1) parts.assign(contiguous_planes(type)[1].count(), Number{parts[0]});
  return parts;
}

/// A group that holds NaN or infinity is quantised as zeros, and then given a scale of NaN.
std::vector<Bytes> encode_with_nan_scales(const TensorType& type, std::vector<float> values,
                                          const GivenParts& given) {
  const Format& format = *type.element.format();
  std::vector<float> marks;
  for (const float value : values) marks.push_back(std::isfinite(value) ? 0 : 1);
  const Bytes marked = format.encode(type, marks, {})[1];
  const Bytes unmarked = format.encode(type, std::vector<float>(values.size()), {})[1];
  const auto encode = [&] {
    std::vector<Bytes> planes = format.encode(type, values, given);
    std::vector<std::byte> scales(planes[1].span().begin(), planes[1].span().end());
    const Scalar scale_type = format.scheme()->scale_type();
    const uint32_t nan = nan_scale_bits(*format.scheme());
    for (size_t i = 0; i < scales.size() / size_of(scale_type); ++i) {
      if (marked.at(scale_type, i) != unmarked.at(scale_type, i))
        std::memcpy(&scales[i * size_of(scale_type)], &nan, size_of(scale_type));
    }
    planes[1] = std::move(scales);
    return planes;
  };
  const std::vector<float> decoded = format.decode(HostTensor(type, encode()));
  for (size_t i = 0; i < values.size(); ++i) values[i] = std::isnan(decoded[i]) ? 0 : values[i];
  return encode();
}

std::vector<Expected> quantize_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  const TensorType& type = call.outputs[0];
  const Format& format = *type.element.format();
  std::vector<float> values = values_of<float>(inputs, "x");
  const std::vector<float> scales = given_parts<float>(inputs, "scales", type);
  const std::vector<uint8_t> zeros = given_parts<uint8_t>(inputs, "zeros", type);
  if (call.attributes.flag("keep_nan")) {
    if (!has_nan_code(*format.scheme()))
      return {{{}, HostTensor(type, encode_with_nan_scales(type, values, {scales, zeros}))}};
    std::ranges::replace_if(values, [](float value) { return std::isinf(value); }, NAN);
  }
  return {{{}, HostTensor(type, format.encode(type, values, {scales, zeros}))}};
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
  for (const std::string format : {"q8s/row", "q4a/b16/f16", "q8f/col/bf16", "q2s", "e4m3/row",
                                   "e2m1/b16/ue4m3/packed:0", "e2m1/b32/ue8m0"}) {
    cases.push_back({"NaN is kept in " + format,
                     {{"x", "f32[8,32]", data::by_index(hard_input)}},
                     {{"format", format}, {"keep_nan", "true"}}});
  }
  cases.push_back({"one scale for every row, and NaN for some",
                   {{"x", "f32[3,2]", data::values({1, -2, 3, NAN, kInfinity, 4})},
                    {"scales", "f32[]", data::values({0.5})}},
                   {{"format", "q8s/row/f16/native"}, {"keep_nan", "true"}},
                   {data::hex({"02fc00000000", "0038007e007e"})}});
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
      .inputs =
          {{"x", "floats", false, Reads::few_times},
           {"scales",
            "f32, in the shape of a scheme's scales, or one for all; if absent they are computed",
            true},
           {"zeros", "u8, in the same shape, for an affine scheme; if absent they are computed",
            true}},
      .attributes = {{"format", "such as q4_0 or q8s/row"},
                     {"keep_nan",
                      "NaN and infinity decode to NaN. If no code is NaN, their whole group does",
                      "false",
                      {"false", "true"}}},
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
          [](const OpCall& call, Constraints&) {
            require(call.input("x").element.format() != nullptr, call, "x",
                    "in a quantised format, such as q4_0 or q8s/row");
            return std::vector{TensorType{f32, call.input("x").shape}};
          },
      .value = [](const Named<Source>& inputs, const Attributes&) { return inputs.at("x"); },
      .reference = SampledReference{[](const OpCall&, const Named<HostTensor>& inputs) {
                                      const std::vector<double> values = inputs.at("x").values();
                                      return std::vector{Expected{{values.begin(), values.end()}}};
                                    },
                                    elementwise_excerpt},
      .cases = dequantize_cases,
      .traits = {OpTraits::Kind::dequantize},
  };
}

}  // namespace heddle::detail::inline ops
