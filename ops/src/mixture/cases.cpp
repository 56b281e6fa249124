#include "cases.hpp"

namespace heddle::ops::mixture {

CaseData logarithms(std::vector<double> values) {
  for (double& value : values) value = std::log(value);
  return data::values(std::move(values));
}

std::vector<Case> router_cases() {
  const CaseData small = data::uniform(-0.2, 0.2);
  return {
      {"golden",
       {{"x", "f32[1,4]", logarithms({1, 4, 1, 2})}},
       {{"k", "3"}, {"renormalise", "false"}},
       {data::values({0.5, 0.25, 0.125}), data::values({1, 3, 0})}},
      // The scores are 0.9, 0.2 | 0.5, 0.75 | 0.8, 0.2. With the bias, the second group has the
      // best two.
      {"golden, in groups",
       {{"x", "f32[1,6]", logarithms({9, 0.25, 1, 3, 4, 0.25})},
        {"choice_bias", "f32[6]", data::values({0, 0, 0.375, 0, 0, 0})}},
       {{"k", "2"}, {"scores", "sigmoid"}, {"groups", "3"}, {"scale", "2.5"}},
       {data::values({1, 1.5}), data::values({2, 3})}},
      {"as DeepSeek-V3's",
       {{"x", "bf16[n,72]"}, {"w", "bf16[160,72]", small}, {"choice_bias", "f32[160]", small}},
       {{"k", "8"}, {"scores", "sigmoid"}, {"groups", "8"}, {"top_groups", "4"}},
       {},
       {{"n", 19}}},
      {"one token, with a bias",
       {{"x", "f16[1,64]"}, {"w", "q8_0[32,64]"}, {"bias", "f16[32]"}},
       {{"k", "4"}}},
      {"many winners, by each group's best",
       {{"x", "f16[5,e]", data::uniform(-4, 4)}},
       {{"k", "35"}, {"groups", "2"}, {"group_k", "1"}},
       {},
       {{"e", 74}},
       true},
  };
}

Case::Input ids_of(const std::string& type, double experts) {
  return {"ids", type, data::uniform(-1, experts)};
}

std::vector<Case> experts_cases() {
  const CaseData small = data::uniform(-0.2, 0.2);
  const std::vector<Case::Input> plain = {{"x", "f32[1,2]", data::values({1, 2})},
                                          {"weights", "f32[1,3]", data::values({0.5, 2, NAN})},
                                          {"ids", "i32[1,3]", data::values({1, 0, -1})},
                                          {"gate", "f32[2,1,2]", data::values({1, 0, 1, 1})},
                                          {"up", "f32[2,1,2]", data::values({0, 1, -2, -1})},
                                          {"down", "f32[2,2,1]", data::values({1, 10, 2, 3})}};
  // The experts' gates are 1 and 3, and their ups 2 and -4. The second values are Python's.
  return {
      {"golden", plain, {{"activation", "relu"}}, {data::values({-8, 22})}},
      {"golden, as gpt-oss's",
       plain,
       {{"activation", "swiglu_oai"}, {"limit", "2.5"}},
       {data::values({1.37725384, 45.2014648})}},
      {"a batch, in formats",
       {{"x", "f16[n,64]"},
        {"weights", "f32[n,2]"},
        ids_of("i32[n,2]", 4),
        {"gate", "q4_0[4,32,64]", small},
        {"up", "q4_0[4,32,64]", small},
        {"down", "q8_0[4,64,32]"},
        {"gate_bias", "f32[4,32]"},
        {"down_bias", "f16[4,64]"}},
       {},
       {},
       {{"n", 37}}},
      {"odd sizes",
       {{"x", "f32[6,11]"},
        {"weights", "f16[6,3]"},
        ids_of("i64[6,3]", 3),
        {"gate", "f32[3,5,11]"},
        {"up", "f16[3,5,11]"},
        {"down", "f32[3,11,5]"},
        {"up_bias", "f32[3,5]"}},
       {{"activation", "gelu_tanh"}},
       {},
       {},
       true},
  };
}

void add_cases(Entries& ops) {
  ops["nn.router"].cases = router_cases;
  ops["nn.experts"].cases = experts_cases;
}

}  // namespace heddle::ops::mixture
