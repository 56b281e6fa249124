#include "cases.hpp"

namespace heddle::ops::embedding {

std::vector<Case> cases() {
  const CaseData some_bad = data::uniform(-2, 11);
  return {
      {.name = "golden",
       .inputs = {{"table", "f32[3,2]", data::values({1, 2, 3, 4, 5, 6})},
                  {"ids", "i32[5]", data::values({2, 0, 3, -1, -2147483648.0})}},
       .golden = {data::values({5, 6, 1, 2, 0, 0, 0, 0, 0, 0})}},
      {.name = "i64 ids do not wrap",
       .inputs = {{"table", "f32[3,1]", data::values({1, 2, 3})},
                  {"ids", "i64[5]", data::values({2, 0x1p32, 0x1p32 + 1, 1 - 0x1p32, 0})}},
       .golden = {data::values({3, 0, 0, 0, 1})}},
      {"one id", {{"table", "bf16[10,7]"}, {"ids", "i32[]", data::values({9})}}},
      {"q4_0, to f16",
       {{"table", "q4_0[10,64]"}, {"ids", "i32[2,9]", some_bad}},
       {{"dtype", "f16"}}},
      {.name = "a scheme, strided",
       .inputs = {{"table", "q4s/b16/f16[10,37]"}, {"ids", "i32[3,4]", some_bad}},
       .strided = true},
      {.name = "named sizes",
       .inputs = {{"table", "f16[v,k]"}, {"ids", "i32[n]", some_bad}},
       .sizes = {{"v", 10}, {"k", 12}, {"n", 20}}},
      {"an empty table", {{"table", "f32[0,4]"}, {"ids", "i32[3]", data::values({0, 1, -1})}}},
  };
}

void add_cases(Entries& ops) { ops["nn.embedding"].cases = cases; }

}  // namespace heddle::ops::embedding
