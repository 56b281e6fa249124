#include "cases.hpp"

namespace heddle::ops::expert_linear {

std::vector<Case> cases() {
  // Expert 2 takes several tiles of rows, expert 1 none, and there are bad ids on both sides.
  const CaseData skewed = data::by_index([](int64_t i) {
    return i % 7 == 3 ? double(i % 4 * 3 - 3) : i % 11 == 5 ? 4.0 : 2.0;
  });
  std::vector<Case> all = {
      {.name = "golden",
       .inputs = {{"x", "f32[2,2]", data::values({1, 2, 3, 4})},
                  {"w", "f32[2,2,2]", data::values({1, 0, 0, 1, 1, 1, 2, -1})},
                  {"ids", "i32[2,3]", data::values({1, 0, 2, -2147483648.0, 1, 1})},
                  {"bias", "f32[2,2]", data::values({10, 20, 30, 40})}},
       .golden = {data::values({33, 40, 11, 22, 0, 0, 0, 0, 37, 42, 37, 42})}},
      {"one token",
       {{"x", "f32[1,96]"}, {"w", "q4_0[4,35,96]"}, {"ids", "i32[1,3]", data::values({3, -1, 0})}}},
      {.name = "named tokens, most to one expert",
       .inputs = {{"x", "f16[n,64]"},
                  {"w", "q8_0[5,20,64]"},
                  {"ids", "i32[n,2]", skewed},
                  {"bias", "f16[5,20]"}},
       .sizes = {{"n", 41}}},
      {.name = "a row for each slot, strided and batch invariant",
       .inputs = {{"x", "f16[5,2,40]"},
                  {"w", "f16[3,17,40]"},
                  {"ids", "i32[5,2]", data::uniform(-1, 3)}},
       .attributes = {{"batch_invariant", "true"}},
       .strided = true},
      {"int8 activations",
       {{"x", "q8s/row[6,32]"},
        {"w", "q4s/row/f16[2,9,32]"},
        {"ids", "i32[6,1]", data::values({1, 0, 1, 1, 2, 0})}}},
      {"no experts",
       {{"x", "f32[1,4]"}, {"w", "f32[0,3,4]"}, {"ids", "i32[1,2]", data::values({0, -1})}}},
  };
  repeat_past_range(all);
  repeat_at(all, "named tokens, most to one expert", {{"n", 64}});
  return all;
}

void add_cases(Entries& ops) { ops["nn.expert_linear"].cases = cases; }

}  // namespace heddle::ops::expert_linear
