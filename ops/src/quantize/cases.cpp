#include <array>
#include <cfloat>

#include "cases.hpp"

namespace heddle::ops::quantize {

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
  return cases;
}

std::vector<Case> dequantize_cases() {
  std::vector<Case> cases = {
      {.name = "golden q4_0",
       .inputs = {{"x", "q4_0[32]", data::hex({std::string(kQ4Block)})}},
       .golden = {data::values({-3.71875, 1.0625,  -2.125,   2.125,   -1.0625,  3.71875, 0,
                                -3.1875,  1.59375, -2.125,   2.65625, -0.53125, 3.71875, 0.53125,
                                -2.65625, 1.59375, -1.59375, 3.1875,  -0.53125, 4.25,    1.0625,
                                -2.65625, 2.125,   -1.0625,  3.1875,  0,        -3.1875, 1.0625,
                                -2.125,   2.65625, -1.0625,  3.71875})}},
      {.name = "a subnormal f16 scale",
       .inputs = {{"x", "q8_0[32]", data::hex({"01007f81" + std::string(60, '0')})}},
       .golden = {data::by_index([](int64_t i) {
         return (i == 0 ? 127 : i == 1 ? -127 : 0) * 0x1p-24;
       })}},
      {.name = "a short last word",
       .inputs = {{"x", "q4s[13]", data::hex({"214365f7debc0a00", "0000803f"})}},
       .golden = {data::values({1, 2, 3, 4, 5, 6, 7, -1, -2, -3, -4, -5, -6})}},
      {.name = "a block of zeros",
       .inputs = {{"x", "q8s/b4[8]", data::hex({"000000007f810002", "000000000000803f"})}},
       .golden = {data::values({0, 0, 0, 0, 127, -127, 0, 2})}},
      {.name = "every 2-bit code",
       .inputs = {{"x", "q2f/tensor/f16[4]", data::hex({"e4000000", "0038"})}},
       .golden = {data::values({0, 0.5, -1, -0.5})}},
      {"to f16", {{"x", "q4s/b32/f16[7,128]"}}, {{"dtype", "f16"}}},
      {"to bf16", {{"x", "q8s/row[7,33]"}}, {{"dtype", "bf16"}}},
      {"named", {{"x", "q4_0[m,k]"}}, {}, {}, {{"m", 3}, {"k", 160}}},
      {"strided", {{"x", "q4s/b16/f16[2,3,40]"}}, {}, {}, {}, true},
      {"strided blocks", {{"x", "q4_0[3,64]"}}, {{"dtype", "f16"}}, {}, {}, true},
      {"empty", {{"x", "q8_0[0,32]"}}},
  };
  for (const std::string_view format : kFormats)
    cases.push_back({std::string(format), {{"x", std::string(format) + awkward_shape(format)}}});
  return cases;
}

void add_cases(Entries& ops) {
  ops["quant.quantize"].cases = quantize_cases;
  ops["quant.dequantize"].cases = dequantize_cases;
}

}  // namespace heddle::ops::quantize
