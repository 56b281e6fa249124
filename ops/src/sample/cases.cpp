#include <array>

#include "cases.hpp"

namespace heddle::ops::sample {

/// The tokens' chances are 0.1, 0.4, 0.2 and 0.3.
Case worked_out(const std::string& name, const Attributes& attributes, std::vector<double> tokens) {
  const CaseData logits =
      data::by_index([](int64_t i) { return std::log(std::array{1, 4, 2, 3}[i % 4]); });
  return {
      name,
      {{"logits", "f32[5,4]", logits}, {"u", "f32[5]", data::values({0, 0.3, 0.55, 0.62, 0.99})}},
      attributes,
      {data::values(std::move(tokens))}};
}

std::vector<Case> cases() {
  const CaseData spread = data::uniform(-9, 9);
  const CaseData unit = data::uniform(0, 1);
  return {
      worked_out("golden", {}, {0, 1, 2, 2, 3}),
      worked_out("golden, greedy", {{"temperature", "0"}}, {1, 1, 1, 1, 1}),
      // 4/9 and 3/9 reach 0.75, though 0.4 and 0.3 do not.
      worked_out("golden, top_p after top_k", {{"top_k", "3"}, {"top_p", "0.75"}}, {1, 1, 1, 3, 3}),
      // The weights are 1, 16, 4 and 9, and the first is dropped.
      worked_out("golden, min_p after temperature", {{"temperature", "0.5"}, {"min_p", "0.2"}},
                 {1, 1, 1, 2, 3}),
      {"ties go to the lowest ids",
       {{"logits", "f16[3,700]", all_of(2)}, {"u", "f32[3]", data::values({0.5, 0.999, 0x1p-7})}},
       {{"top_k", "512"}, {"top_p", "0.25"}},
       {data::values({64, 127, 1})}},
      {.name = "logits that are not finite",
       .inputs = {{"logits", "f32[3,3]",
                   data::values({NAN, -kInfinity, -5, 9, kInfinity, kInfinity, -kInfinity, NAN,
                                 -kInfinity})},
                  {"u", "f32[3]", data::values({0, 0.5, 1})}},
       .golden = {data::values({2, 2, 2})}},
      {"a long row",
       {{"logits", "f32[2,70000]", spread}, {"u", "f32[2]", unit}},
       {{"top_p", "0.9"}, {"dtype", "i64"}}},
      {.name = "settings for each row",
       .inputs = {{"logits", "bf16[n,v]", spread},
                  {"u", "f32[n]", unit},
                  {"temperature", "f32[n]", data::values({0, 0.7, 1, 2, 9, NAN, 5, 1})},
                  {"top_k", "i32[n]", data::values({5, 40, 0, 300, -1, 7, 9999, 1})},
                  {"top_p", "f32[n]", data::values({1, 0.9, 0.5, 0.95, 0.3, 0.2, 0, 2})},
                  {"min_p", "f32[]", data::values({0.01})}},
       .sizes = {{"n", 8}, {"v", 1001}},
       .strided = true},
  };
}

void add_cases(Entries& ops) { ops["nn.sample"].cases = cases; }

}  // namespace heddle::ops::sample
