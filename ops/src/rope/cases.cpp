#include "cases.hpp"

namespace heddle::ops::rope {

std::vector<Case> cases() {
  const CaseData far = data::uniform(-200000, 200000);
  const std::vector<Case::Input> on_three_axes = {
      {"x", "f32[1,10]", data::values({1, 1, 1, 1, 0, 0, 0, 0, 7, 8})},
      {"positions", "i32[3]", data::values({1, 2, 3})}};
  // The golden values are from Python's math module.
  return {
      {.name = "golden",
       .inputs = {{"x", "f32[2,1,4]", data::values({1, 2, 3, 4, 1, 2, 3, 4})},
                  {"positions", "i32[2]", data::values({0, 2})}},
       .golden = {data::values({1, 2, 3, 4, -3.14403912, 1.91960535, -0.339143083, 4.03919736})}},
      {"golden at position 131071",
       {{"x", "f32[1,1,6]", data::values({1, 1, 1, 0, 0, 0})},
        {"positions", "i32[1]", data::values({131071})}},
       {{"theta", "500000"}},
       {data::values(
           {-0.817983499, 0.465482633, -0.376367236, -0.575241684, -0.885057014, 0.926470563})}},
      {"golden, interleaved and in part",
       {{"x", "f32[1,5]", data::values({1, 2, 3, 4, 5})},
        {"positions", "i32[]", data::values({-3})},
        {"freqs", "f32[2]", data::values({0.5, 0.125})}},
       {{"interleaved", "true"}, {"scale", "2"}},
       {data::values({4.13145435, -1.71204117, 8.51322596, 5.2464258, 5})}},
      {"golden, on three axes",
       on_three_axes,
       {{"theta", "100"}, {"dims", "8"}, {"sections", "2x1x1"}},
       {data::values({0.540302306, 0.95041528, 0.980066578, 0.995503374, 0.841470985, 0.310983593,
                      0.198669331, 0.0947260913, 7, 8})}},
      {"golden, on three axes in turn",
       on_three_axes,
       {{"theta", "100"}, {"dims", "8"}, {"sections", "2x1x1"}, {"section_order", "interleaved"}},
       {data::values({0.540302306, 0.80657841, 0.955336489, 0.999500042, 0.841470985, 0.591127117,
                      0.295520207, 0.0316175064, 7, 8})}},
      {"as Qwen3.5's",
       {{"x", "bf16[2,n,2,96]"}, {"positions", "i64[3,n]", far}},
       {{"dims", "64"}, {"sections", "11x11x10"}, {"section_order", "interleaved"}},
       {},
       {{"n", 5}}},
      {"f16 heads of 64", {{"x", "f16[2,3,2,64]"}, {"positions", "i32[3]", far}}},
      {"each position about 0",
       {{"x", "f32[17,1,8]"},
        {"positions", "i32[17]", data::by_index([](int64_t i) { return i - 8; })}}},
      {"extreme positions and frequencies",
       {{"x", "f32[3,1,24]"},
        {"positions", "i32[3]", data::values({2147483647, -2147483648.0, 131071})},
        {"freqs", "f32[8]", data::values({1, -0.7, 0, 1e-40, 3e-10, 1e-5, 77.7, NAN})}}},
      {.name = "interleaved, from a format, strided",
       .inputs = {{"x", "q8_0[3,2,32]"}, {"positions", "i32[3]", far}},
       .attributes = {{"interleaved", "true"}, {"dtype", "bf16"}},
       .strided = true},
      {.name = "named sizes",
       .inputs = {{"x", "f32[n,h,d]"}, {"positions", "i32[n]", far}, {"freqs", "f32[r]"}},
       .attributes = {{"scale", "1.1"}},
       .sizes = {{"n", 5}, {"h", 2}, {"d", 11}, {"r", 3}}},
  };
}

void add_cases(Entries& ops) { ops["nn.rope"].cases = cases; }

}  // namespace heddle::ops::rope
