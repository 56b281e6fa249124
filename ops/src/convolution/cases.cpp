#include "cases.hpp"

namespace heddle::ops::convolution {

std::vector<Case> conv1d_cases() {
  return {
      {"golden",
       {{"x", "f32[1,1,5]", data::values({1, 2, 3, 4, 5})},
        {"w", "f32[1,1,3]", data::values({1, 10, 100})},
        {"bias", "f32[1]", data::values({0.5})}},
       {{"stride", "2"}, {"pad", "1"}},
       {data::values({210.5, 432.5, 54.5})}},
      {"golden, padded on the left",
       {{"x", "f32[1,1,3]", data::values({1, 2, 3})},
        {"w", "f32[1,1,3]", data::values({1, 10, 100})}},
       {{"pad", "2x0"}},
       {data::values({100, 210, 321})}},
      {"q8_0, dilated",
       {{"x", "f16[2,32,20]"}, {"w", "q8_0[12,96]"}},
       {{"kernel", "3"}, {"dilation", "2"}, {"pad", "2"}}},
      {"fp8 codes by fp8 codes",
       {{"x", "e4m3[1,4,9]"}, {"w", "e5m2/native[5,4,3]"}},
       {{"pad", "1"}}},
      {"scales that change within a patch",
       {{"x", "q8s/col[1,2,7]"}, {"w", "q8s/row[3,6]"}},
       {{"kernel", "3"}}},
      {.name = "depthwise, a named length",
       .inputs = {{"x", "f32[b,6,t]"}, {"w", "f16[6,1,4]"}, {"bias", "f16[6]"}},
       .attributes = {{"groups", "6"}, {"pad", "3"}},
       .sizes = {{"b", 2}, {"t", 11}}},
  };
}

std::vector<Case> conv2d_cases() {
  return {
      {"golden",
       {{"x", "f32[1,2,2,3]", data::values({1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3})},
        {"w", "f32[2,1,2,2]", data::values({1, 10, 100, 1000, 1, 0, 0, -1})}},
       {{"groups", "2"}, {"pad", "0x1"}, {"stride", "1x2"}},
       {data::values({4010, 6532, -1, 5})}},
      {.name = "groups, with each axis its own, strided",
       .inputs = {{"x", "f32[2,4,9,7]"}, {"w", "f16[6,2,3,2]"}, {"bias", "f32[6]"}},
       .attributes = {{"groups", "2"}, {"stride", "2x1"}, {"pad", "1x0"}, {"dilation", "1x3"}},
       .strided = true},
      {"q4_0", {{"x", "f16[1,32,5,6]"}, {"w", "q4_0[20,288]"}}, {{"kernel", "3"}, {"pad", "1"}}},
      {"int8 codes by int8 codes",
       {{"x", "q8s[2,10,5,6]"}, {"w", "q8s/row[18,45]"}, {"bias", "f32[18]"}},
       {{"kernel", "3"}, {"pad", "1"}, {"groups", "2"}}},
      {"no channels", {{"x", "f32[1,0,2,2]"}, {"w", "f32[3,0,1,1]"}, {"bias", "f32[3]"}}},
  };
}

void add_cases(Entries& ops) {
  ops["nn.conv1d"].cases = conv1d_cases;
  ops["nn.conv2d"].cases = conv2d_cases;
}

}  // namespace heddle::ops::convolution
