#include "cases.hpp"

namespace heddle::ops::norm {

std::vector<Case> rms_cases() {
  std::vector<Case> all = {
      // The mean square is 12, so with eps the divisor is 4.
      {"golden",
       {{"x", "f32[2,4]", data::values({2, -2, 6, 2, 0, 0, 0, 0})},
        {"weight", "f32[4]", data::values({1, 2, 3, -4})}},
       {{"eps", "4"}},
       {data::values({0.5, -1, 4.5, -2, 0, 0, 0, 0})}},
      {"a model's rows", {{"x", "f32[m<=4,576]"}, {"weight", "f16[576]"}}, {}, {}, {{"m", 3}}},
      {.name = "squares beyond f16",
       .inputs = {{"x", "f16[2,3,35]", data::uniform(-6e4, 6e4)},
                  {"weight", "f16[35]"},
                  {"bias", "f32[35]"}},
       .strided = true},
      {"formats", {{"x", "q8_0[64]"}, {"weight", "q4_0[64]"}}, {{"dtype", "bf16"}}},
  };
  repeat_with_outliers(all, {"a model's rows"});
  return all;
}

std::vector<Case> layer_cases() {
  std::vector<Case> all = {
      // The mean is 5 and the variance 9, so with eps the divisor is 4.
      {"golden",
       {{"x", "f32[1,4]", data::values({2, 8, 8, 2})},
        {"weight", "f32[4]", data::values({1, 2, 4, -4})},
        {"bias", "f32[4]", data::values({10, 20, 30, 40})}},
       {{"eps", "7"}},
       {data::values({9.25, 21.5, 33, 43})}},
      {"a mean far above the spread",
       {{"x", "f32[5,12]", data::uniform(4095, 4097)}, {"weight", "f32[12]"}}},
      {"long rows", {{"x", "bf16[2,2056]"}, {"weight", "bf16[2056]"}, {"bias", "bf16[2056]"}}},
      {.name = "NaN stays in its row",
       .inputs = {{"x", "f32[m,n]", data::values({1, NAN, 2, 1, 2, 4, 5, 5, 5})},
                  {"weight", "f32[n]"}},
       .sizes = {{"m", 3}, {"n", 3}}},
  };
  repeat_with_outliers(all, {"long rows"});
  return all;
}

std::vector<Case> group_cases() {
  // The golden values are PyTorch's.
  return {
      {"golden",
       {{"x", "f32[1,4,3]", data::values({1, -2, 3, 4, 5, -6, 7, -8, 9, 10, 11, -12})},
        {"weight", "f32[4]", data::values({1, 2, -1, 0.5})},
        {"bias", "f32[4]", data::values({0, 1, 2, 3})}},
       {{"groups", "2"}},
       {data::values({0.0438107803, -0.744783265, 0.569540144, 2.66480965, 3.19053901, -2.59248398,
                      1.54843035, 3.17408109, 1.33167692, 3.3883499, 3.44253826, 2.19620603})}},
      {"images", {{"x", "f16[5,6,3,16]"}, {"weight", "f16[6]"}}, {{"groups", "3"}}},
      {"named",
       {{"x", "f32[b,c,n]"}},
       {{"groups", "4"}},
       {},
       {{"b", 2}, {"c", 8}, {"n", 21}},
       true},
  };
}

void add_cases(Entries& ops) {
  ops["nn.group_norm"].cases = group_cases;
  ops["nn.rms_norm"].cases = rms_cases;
  ops["nn.layer_norm"].cases = layer_cases;
}

}  // namespace heddle::ops::norm
