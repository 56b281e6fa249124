// The cases of the named formats: GGUF's, GPTQ's, AWQ's and MLC's.
#include <cfloat>

#include "cases.hpp"

namespace heddle::ops::quantize {

/// A quantised tensor's planes and its f32 values, in hexadecimal.
struct Golden {
  std::string type;
  std::vector<std::string> planes;
  std::string values;

  std::string format() const { return type.substr(0, type.find('[')); }
  std::string shape() const { return type.substr(type.find('[')); }
};

void add_golden(std::vector<Case>& cases, bool quantising) {
#include "quantize/named_golden.inc"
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

void named_quantize_cases(std::vector<Case>& cases) {
  add_golden(cases, true);
  for (const std::string format :
       {"q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "mxfp4", "mlc_q4", "mlc_q3"}) {
    cases.push_back({.name = "extremes in each place to " + format,
                     .inputs = {{"x", "f32[m,k]", data::by_index(hard_in_each_place)}},
                     .attributes = {{"format", format}},
                     .sizes = {{"m", 16}, {"k", 128}}});
  }
  for (const std::string format : {"q4_1", "q5_0", "q5_1", "mxfp4", "mlc_q4", "mlc_q3"}) {
    cases.push_back({"extremes to " + format,
                     {{"x", "f32[8,32]", data::by_index(hard_named_input)}},
                     {{"format", format}}});
  }
  cases.push_back({.name = "mlc_q3, named and strided",
                   .inputs = {{"x", "f16[3,k]"}},
                   .attributes = {{"format", "mlc_q3"}},
                   .sizes = {{"k", 93}},
                   .strided = true});
}

void named_dequantize_cases(std::vector<Case>& cases) {
  add_golden(cases, false);
  // One row: every code is 3, both zeros are 1, and the scales are 1 and 2.
  const CaseData stray_groups =
      data::hex({"0303030303030303", "0100000001000000", "003c0040",
                 "00000000010000000200000000000080ffffff7fffffffff0000010001000000"});
  cases.insert(cases.end(),
               {
                   {.name = "g_idx is clamped to the groups",
                    .inputs = {{"x", "gptq8/b4/v2/g_idx[1,8]", stray_groups}},
                    .golden = {data::values({2, 4, 4, 2, 4, 2, 4, 4})}},
                   {"q3_k, named and strided", {{"x", "q3_k[3,k]"}}, {}, {}, {{"k", 512}}, true},
                   {"mxfp4, strided", {{"x", "mxfp4[3,96]"}}, {}, {}, {}, true},
                   {.name = "gptq4 in batches, named and strided",
                    .inputs = {{"x", "gptq4/b16/g_idx[2,n,k]"}},
                    .sizes = {{"n", 11}, {"k", 40}},
                    .strided = true},
               });
}

void add_named_cases(Entries& ops) {
  extend(ops["quant.quantize"], named_quantize_cases);
  extend(ops["quant.dequantize"], named_dequantize_cases);
}

}  // namespace heddle::ops::quantize
