// The named formats' conformance cases, for every op that has some.
#include <cfloat>

#include "builtin.hpp"

namespace heddle::detail::inline ops {
namespace {

/// A quantised tensor's planes and its f32 values, in hexadecimal.
struct Golden {
  std::string type;
  std::vector<std::string> planes;
  std::string values;

  std::string format() const { return type.substr(0, type.find('[')); }
  std::string shape() const { return type.substr(type.find('[')); }
};

std::vector<Case> golden_cases(bool quantising) {
#include "quant/named_golden.inc"
  std::vector<Case> cases;
  for (const Golden& golden : quantising ? to_encode : to_decode) {
    const std::string name = "golden " + golden.format();
    const CaseData planes = data::hex(golden.planes);
    const CaseData values = data::hex({golden.values});
    cases.push_back(quantising ? Case{name,
                                      {{"x", "f32" + golden.shape(), values}},
                                      {{"format", golden.format()}},
                                      {planes}}
                               : Case{name, {{"x", golden.type, planes}}, {}, {values}});
  }
  return cases;
}

/// Each row of 32 has something that a quantiser can get wrong.
double hard_named_input(int64_t index) {
  const double ordinary = double(index * 37 % 64 - 29) / 8;
  const int64_t at = index % 32;
  switch (index / 32) {
    case 0: return at == 3 ? -0.0 : 0;
    case 1: return at == 0 ? NAN : at == 9 ? kInfinity : at == 20 ? -kInfinity : ordinary;
    case 2: return ordinary * 1e-39;
    case 3: return ordinary * 1e-37;
    case 4: return ordinary * 1e-6;
    case 5: return at == 1 ? FLT_MAX : ordinary * (FLT_MAX / 5);
    case 6: return at % 2 == 0 ? NAN : -kInfinity;
    default: return 0.3;
  }
}

/// A block's values each have code of their own, so each place in turn holds the largest
/// magnitude, its tie, NaN and infinity.
double hard_in_each_place(int64_t index) {
  const int64_t row = index / 32;
  const double sign = row % 3 == 0 ? -1 : 1;
  switch ((index + row) % 32) {
    case 0: return 5 * sign;
    case 7: return row < 32 ? -5 * sign : 0;
    case 13: return NAN;
    case 22: return kInfinity * sign;
    default: return 4 * std::sin(double(index));
  }
}

std::vector<Case> named_quantize_cases() {
  std::vector<Case> cases = golden_cases(true);
  for (const std::string format :
       {"q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "mxfp4", "mlc_q4", "mlc_q3"}) {
    cases.push_back({"extremes in each place to " + format,
                     {{"x", "f32[m,k]", data::by_index(hard_in_each_place)}},
                     {{"format", format}},
                     {},
                     {{"m", 16}, {"k", 128}}});
  }
  for (const std::string format : {"q4_1", "q5_0", "q5_1", "mxfp4", "mlc_q4", "mlc_q3"}) {
    cases.push_back({"extremes to " + format,
                     {{"x", "f32[8,32]", data::by_index(hard_named_input)}},
                     {{"format", format}}});
  }
  cases.push_back({"mlc_q3, named and strided",
                   {{"x", "f16[3,k]"}},
                   {{"format", "mlc_q3"}},
                   {},
                   {{"k", 93}},
                   true});
  return cases;
}

std::vector<Case> named_dequantize_cases() {
  std::vector<Case> cases = golden_cases(false);
  // One row: every code is 3, both zeros are 1, and the scales are 1 and 2.
  const CaseData stray_groups =
      data::hex({"0303030303030303", "0100000001000000", "003c0040",
                 "00000000010000000200000000000080ffffff7fffffffff0000010001000000"});
  cases.insert(cases.end(),
               {
                   {"g_idx is clamped to the groups",
                    {{"x", "gptq8/b4/v2/g_idx[1,8]", stray_groups}},
                    {},
                    {data::values({2, 4, 4, 2, 4, 2, 4, 4})}},
                   {"q3_k, named and strided", {{"x", "q3_k[3,k]"}}, {}, {}, {{"k", 512}}, true},
                   {"mxfp4, strided", {{"x", "mxfp4[3,96]"}}, {}, {}, {}, true},
                   {"gptq4 in batches, named and strided",
                    {{"x", "gptq4/b16/g_idx[2,n,k]"}},
                    {},
                    {},
                    {{"n", 11}, {"k", 40}},
                    true},
               });
  return cases;
}

std::vector<Case> linear_cases() {
  std::vector<Case> cases;
  for (const auto& [x, w] :
       std::vector<std::pair<std::string, std::string>>{{"f32[1,512]", "q4_k[9,512]"},
                                                        {"f16[10,256]", "q6_k[11,256]"},
                                                        {"f32[1,256]", "iq4_xs[5,256]"},
                                                        {"f16[2,160]", "mxfp4[7,160]"},
                                                        {"f32[1,100]", "mlc_q3[9,100]"},
                                                        {"f16[2,64]", "awq/b32[24,64]"},
                                                        {"f32[1,40]", "gptq4/b16/g_idx[13,40]"}}) {
    cases.push_back({w.substr(0, w.find('[')), {{"x", x}, {"w", w}}});
  }
  return cases;
}

std::vector<Case> matmul_cases() {
  return {{"q5_k along N", {{"a", "f32[2,7]"}, {"b", "q5_k[7,256]"}}},
          {"awq along N", {{"a", "f16[10,12]"}, {"b", "awq/b16[12,48]"}}}};
}

std::vector<Case> flash_attention_cases() {
  return {{"iq4_nl keys and mlc_q4 values",
           {{"q", "f32[1,2,1,32]"}, {"k", "iq4_nl[1,1,19,32]"}, {"v", "mlc_q4[1,1,19,24]"}}},
          {"gptq8 keys and q4_1 values",
           {{"q", "f16[1,2,9,16]"}, {"k", "gptq8/b8[1,2,13,16]"}, {"v", "q4_1[1,2,13,32]"}}}};
}

}  // namespace

OpEntry with_named_format_cases(OpEntry op) {
  const Named<std::vector<Case> (*)()> makers = {{"quant.quantize", named_quantize_cases},
                                                 {"quant.dequantize", named_dequantize_cases},
                                                 {"nn.linear", linear_cases},
                                                 {"linalg.matmul", matmul_cases},
                                                 {"nn.flash_attention", flash_attention_cases}};
  if (!makers.contains(op.id)) return op;
  op.cases = [own = op.cases, make = makers.at(op.id)] {
    std::vector<Case> all = own();
    for (Case& added : make()) all.push_back(std::move(added));
    return all;
  };
  return op;
}

}  // namespace heddle::detail::inline ops
