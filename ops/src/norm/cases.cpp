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

void add_cases(Entries& ops) {
  ops["nn.rms_norm"].cases = rms_cases;
  ops["nn.layer_norm"].cases = layer_cases;
}

}  // namespace heddle::ops::norm
