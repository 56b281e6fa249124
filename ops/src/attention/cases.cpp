#include <cfloat>

#include "cases.hpp"

namespace heddle::ops::attention {

using Inputs = std::vector<Case::Input>;

/// With q = k = 0 a query gets the mean of the values that it sees.
Inputs level_scores(int queries, const std::vector<double>& v, const Inputs& more = {}) {
  Inputs inputs = {{"q", fmt::format("f32[1,1,{},4]", queries), all_of(0)},
                   {"k", fmt::format("f32[1,1,{},4]", v.size()), all_of(0)},
                   {"v", fmt::format("f32[1,1,{},1]", v.size()), data::values(v)}};
  inputs.insert(inputs.end(), more.begin(), more.end());
  return inputs;
}

/// Queries are large enough to make the weights far from level.
Inputs random_operands(const std::string& q, const std::string& k, const std::string& v,
                       const Inputs& more = {}) {
  Inputs inputs = {{"q", q, data::uniform(-4, 4)}, {"k", k}, {"v", v}};
  inputs.insert(inputs.end(), more.begin(), more.end());
  return inputs;
}

std::vector<Case> golden_cases() {
  const auto one_live_slot = [](double value, int64_t width) {
    return data::by_index([=](int64_t i) { return i < width ? value : NAN; });
  };
  return {
      {.name = "golden",
       .inputs = {{"q", "f32[1,1,1,1]", data::values({1})},
                  {"k", "f32[1,1,2,1]", data::values({0, std::log(3)})},
                  {"v", "f32[1,1,2,2]", data::values({4, 0, 8, -4})}},
       .golden = {data::values({7, -3})}},
      {.name = "a query sees nothing, by bool",
       .inputs = level_scores(2, {1, 3}, {{"mask", "bool[2,2]", data::values({1, 1, 0, 0})}}),
       .golden = {data::values({2, 0})}},
      {.name = "a query sees nothing, by -inf",
       .inputs = level_scores(2, {1, 3},
                              {{"mask", "f32[2,2]", data::values({0, 0, -kInfinity, -kInfinity})}}),
       .golden = {data::values({2, 0})}},
      {"causal bottom_right",
       level_scores(2, {0, 1, 2, 3, 4}),
       {{"causal", "bottom_right"}},
       {data::values({1.5, 2})}},
      {"causal top_left",
       level_scores(2, {0, 1, 2, 3, 4}),
       {{"causal", "top_left"}},
       {data::values({0, 0.5})}},
      {"a window of two",
       level_scores(2, {0, 1, 2, 3, 4}),
       {{"causal", "bottom_right"}, {"window", "2"}},
       {data::values({2.5, 3.5})}},
      {.name = "a finite mask",
       .inputs = level_scores(1, {1, 3}, {{"mask", "f32[2]", data::values({-FLT_MAX, -FLT_MAX})}}),
       .golden = {data::values({2})}},
      {.name = "a sink takes its share",
       .inputs = level_scores(1, {1, 5}, {{"sinks", "f32[1]", data::values({0})}}),
       .golden = {data::values({2})}},
      {"no keys", level_scores(2, {}), {}, {data::values({0, 0})}},
      {.name = "stale cache slots",
       .inputs = {{"q", "f32[1,1,1,4]"},
                  {"k", "f32[1,1,16,4]", one_live_slot(1, 4)},
                  {"v", "f32[1,1,16,1]", one_live_slot(5, 1)},
                  {"kv_len", "i32[1]", data::values({1})}},
       .golden = {data::values({5})}},
      {.name = "f16 logits in the billions",
       .inputs = {{"q", "f16[1,1,24,2]", data::by_index([](int64_t i) { return 30000 + 672 * i; })},
                  {"k", "f16[1,1,3,2]", data::values({50000, 50000, 60000, 60000, -60000, 0})},
                  {"v", "f16[1,1,3,2]", data::values({1, 1, 3, 3, 7, 7})}},
       .golden = {all_of(3)}},
  };
}

std::vector<Case> attention_cases(const std::vector<Case>& more) {
  std::vector<Case> cases = golden_cases();
  const Attributes bottom_right = {{"causal", "bottom_right"}};
  const CaseData some_hidden =
      data::by_index([](int64_t i) { return i % 5 == 1 ? -kInfinity : double(i % 7) - 3; });
  const auto stale_after = [](int64_t slots, int64_t width) {
    return data::by_index([=](int64_t i) { return i < slots * width ? std::sin(double(i)) : NAN; });
  };
  const CaseData nan_in_every_fifth =
      data::by_index([](int64_t i) { return i / 16 % 5 == 1 ? NAN : std::sin(double(i)); });
  cases.insert(
      cases.end(),
      {
          {"prefill",
           random_operands("f32[2,6,37,16]", "f16[2,2,37,16]", "f16[2,2,37,16]"),
           {{"causal", "true"}}},
          {"decode", random_operands("f32[1,4,1,32]", "f16[1,1,300,32]", "f16[1,1,300,32]")},
          {"a few keys of many decide",
           random_operands("f32[1,2,1,8]", "f16[1,1,5000,8]", "f16[1,1,5000,8]",
                           {{"mask", "f32[5000]",
                             data::by_index([](int64_t i) { return i % 833 == 1 ? 12 : 0; })}})},
          {"logits far apart",
           random_operands("f32[1,1,4,8]", "f32[1,1,20,8]", "q2s/row[1,1,20,8]"),
           {{"scale", "1e6"}}},
          {"kv_len is clamped",
           random_operands("f32[4,2,3,8]", "f32[4,2,20,8]", "f32[4,2,20,8]",
                           {{"kv_len", "i32[4]", data::values({-5, 2, 13, 1000})}}),
           bottom_right},
          {"one sequence of many keys has none",
           random_operands("f16[2,2,1,16]", "f16[2,1,300,16]", "f16[2,1,300,16]",
                           {{"kv_len", "i32[2]", data::values({0, 300})}})},
          {"more queries than keys",
           random_operands("f32[1,1,40,8]", "f32[1,1,9,8]", "f32[1,1,9,8]"),
           {{"causal", "top_left"}, {"window", "5"}}},
          {"a sliding window",
           random_operands("f32[1,2,50,8]", "f32[1,1,120,8]", "f32[1,1,120,8]"),
           {{"causal", "bottom_right"}, {"window", "19"}}},
          {"cap, scale, sinks and mask",
           random_operands(
               "f32[2,4,5,8]", "bf16[2,2,21,8]", "bf16[2,2,21,8]",
               {{"mask", "f16[2,1,5,21]", some_hidden}, {"sinks", "f32[4]", data::uniform(-2, 4)}}),
           {{"softcap", "3"}, {"scale", "0.7"}}},
          {"a mask for each head", random_operands("f16[1,4,7,8]", "f16[1,2,11,8]", "f16[1,2,11,8]",
                                                   {{"mask", "bool[4,1,11]"}})},
          {"head size 40, values 24",
           random_operands("f32[1,1,9,40]", "f16[1,1,18,40]", "f16[1,1,18,24]")},
          {"head size 80", random_operands("f32[1,1,3,80]", "f32[1,1,10,80]", "f32[1,1,10,80]")},
          {"head size 96, quantised",
           random_operands("f32[1,2,2,96]", "q8_0[1,1,19,96]", "q4_0[1,1,19,32]")},
          {"head size 256", random_operands("f32[1,1,2,256]", "f16[1,1,9,256]", "f16[1,1,9,256]")},
          {"odd head sizes in schemes",
           random_operands("f32[1,2,4,13]", "q8s/row[1,2,10,13]", "q4s/b4/f16[1,2,10,7]")},
          {"fp8 keys and affine values",
           random_operands("f16[1,2,4,32]", "e5m2/none/native[1,1,19,32]",
                           "q8a/col/bf16/native[1,1,19,16]")},
          {"all in int8",
           random_operands("q8s/row[1,2,5,16]", "q8s/row[1,1,18,16]", "q8s[1,1,18,16]")},
          {"all in fp8, to f16",
           random_operands("e4m3/row[1,2,9,16]", "e4m3/row[1,1,18,16]", "e5m2[1,1,18,16]"),
           {{"dtype", "f16"}}},
          {.name = "named sizes",
           .inputs = random_operands("f32[b,h,s,d]", "f16[b,g,t,d]", "f16[b,g,t,e]",
                                     {{"mask", "f32[s,t]"}}),
           .attributes = bottom_right,
           .sizes = {{"b", 2}, {"h", 4}, {"g", 2}, {"s", 3}, {"t", 30}, {"d", 10}, {"e", 6}}},
          {.name = "strided",
           .inputs = random_operands("f16[1,2,6,8]", "f16[1,2,13,8]", "f16[1,2,13,8]"),
           .attributes = {{"batch_invariant", "true"}},
           .strided = true},
          {"f16 prefill",
           random_operands("f16[1,4,70,32]", "f16[1,2,150,32]", "f16[1,2,150,32]"),
           {{"causal", "bottom_right"}, {"window", "130"}}},
          {"f16 decode, with stale slots",
           {{"q", "f16[2,4,1,64]", data::uniform(-4, 4)},
            {"k", "f16[2,1,300,64]", stale_after(290 + 300, 64)},
            {"v", "f16[2,1,300,48]", stale_after(290 + 300, 48)},
            {"kv_len", "i32[2]", data::values({33, 290})}}},
          {"f16 stale slots in whole tiles",
           {{"q", "f16[1,4,5,32]", data::uniform(-4, 4)},
            {"k", "f16[1,1,128,32]", stale_after(71, 32)},
            {"v", "f16[1,1,128,32]", stale_after(71, 32)},
            {"kv_len", "i32[1]", data::values({71})}},
           bottom_right},
          {"f16 weights far below one",
           {{"q", "f16[1,1,1,8]", all_of(0)},
            {"k", "f16[1,1,40,8]"},
            {"v", "f16[1,1,40,8]", data::by_index([](int64_t i) { return i < 8 ? 0 : 1000; })},
            {"mask", "f32[40]", data::by_index([](int64_t i) { return i == 0 ? 0 : -17; })}}},
          {"f16 with a mask on the keys", random_operands("f16[1,1,1,8]", "f16[1,1,40,8]",
                                                          "f16[1,1,40,8]", {{"mask", "f32[40]"}})},
          {"bf16, quantised, head size 160",
           random_operands("bf16[1,2,9,160]", "q8_0[1,1,35,160]", "q4_0[1,1,35,32]",
                           {{"sinks", "f32[2]"}})},
          {"keys beyond f16",
           {{"q", "f16[1,1,20,16]"},
            {"k", "bf16[1,1,4,16]", data::uniform(-1e5, 1e5)},
            {"v", "f16[1,1,4,16]"}},
           {{"scale", "1e-5"}}},
          {"bf16 values near their largest",
           {{"q", "bf16[1,1,20,16]"},
            {"k", "bf16[1,1,4,16]"},
            {"v", "bf16[1,1,4,16]", data::uniform(1e34, 1e35)}}},
          {"NaN where the mask hides it",
           {{"q", "f16[1,2,19,16]", data::uniform(-4, 4)},
            {"k", "f16[1,1,40,16]", nan_in_every_fifth},
            {"v", "f16[1,1,40,16]", nan_in_every_fifth},
            {"mask", "f32[40]", some_hidden}}},
          // The scores are 0, -1 and -2 times log 2 at distances of 0, 1 and 2.
          {"golden, with slopes and lse",
           {{"q", "f32[1,1,1,2]", data::values({0, 0})},
            {"k", "f32[1,1,3,2]", data::values({7, 9, 14, 9, 28, 9})},
            {"slopes", "f32[1]", data::values({std::log(2)})}},
           {{"causal", "bottom_right"}, {"values", "1"}, {"lse", "true"}},
           {data::values({21}), data::values({std::log(1.75)})}},
          {"lse, with sinks and rows that see nothing",
           {{"q", "f16[2,2,21,16]", data::uniform(-4, 4)},
            {"k", "f16[2,1,40,16]"},
            {"v", "f16[2,1,40,16]"},
            {"kv_len", "i32[2]", data::values({37, 9})},
            {"sinks", "f32[2]"}},
           {{"causal", "bottom_right"}, {"lse", "true"}}},
          {"latent keys that hold their values",
           {{"q", "bf16[1,18,2,80]", data::uniform(-4, 4)},
            {"k", "bf16[1,1,70,80]"},
            {"kv_len", "i32[1]", data::values({67})}},
           {{"values", "64"}, {"lse", "true"}}},
          {"no queries", random_operands("f32[1,2,0,8]", "f32[1,2,5,8]", "f32[1,2,5,8]")},
      });
  cases.insert(cases.end(), more.begin(), more.end());
  repeat_past_range(cases);
  repeat_at(cases, "named sizes",
            {{"b", 3}, {"h", 3}, {"g", 3}, {"s", 4}, {"t", 65}, {"d", 16}, {"e", 8}});
  repeat_with_outliers(cases, {"bf16, quantised, head size 160"});
  return cases;
}

std::vector<Case> flash_cases() {
  std::vector<Case> all = attention_cases(
      {{"iq4_nl keys and mlc_q4 values",
        {{"q", "f32[1,2,1,32]"}, {"k", "iq4_nl[1,1,19,32]"}, {"v", "mlc_q4[1,1,19,24]"}}},
       {"gptq8 keys and q4_1 values",
        {{"q", "f16[1,2,9,16]"}, {"k", "gptq8/b8[1,2,13,16]"}, {"v", "q4_1[1,2,13,32]"}}}});
  repeat_with_outliers(all, {"decode", "f16 prefill"});
  return all;
}

std::vector<Case> multi_head_cases() {
  const CaseData large = data::uniform(-4, 4);
  std::vector<Case> all = {
      {"golden",
       {{"q", "f32[1,1,2]", data::values({1, 0})},
        {"k", "f32[1,2,2]", data::values({0, 5, std::log(3), 7})},
        {"v", "f32[1,2,2]", data::values({4, 10, 8, 20})}},
       {{"heads", "2"}},
       {data::values({7, 15})}},
      {"slopes and lse",
       {{"q", "f32[1,5,32]"}, {"k", "f32[1,7,32]"}, {"slopes", "f32[4]"}},
       {{"heads", "4"}, {"values", "6"}, {"lse", "true"}, {"causal", "bottom_right"}}},
      {"heads share blocks",
       {{"q", "f16[2,9,64]", large},
        {"k", "q8_0[2,9,32]"},
        {"v", "f16[2,9,32]"},
        {"sinks", "f32[4]"}},
       {{"heads", "4"}, {"kv_heads", "2"}, {"causal", "true"}}},
      {.name = "odd head sizes, named tokens",
       .inputs = {{"q", "f32[1,s,18]", large},
                  {"k", "f16[1,t,18]"},
                  {"v", "q4s/b4[1,t,15]"},
                  {"mask", "bool[3,1,t]"},
                  {"kv_len", "i32[1]", data::values({10})}},
       .attributes = {{"heads", "3"}},
       .sizes = {{"s", 3}, {"t", 12}}},
  };
  repeat_at(all, "odd head sizes, named tokens", {{"s", 4}, {"t", 7}});
  return all;
}

void add_cases(Entries& ops) {
  ops["nn.attention"].cases = [] { return attention_cases({}); };
  ops["nn.flash_attention"].cases = flash_cases;
  ops["nn.multi_head_attention"].cases = multi_head_cases;
}

}  // namespace heddle::ops::attention
