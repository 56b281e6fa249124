#include "cases.hpp"

namespace heddle::ops::int8 {

std::vector<Case> pack_cases() {
  const CaseData any = data::uniform(0, UINT32_MAX);
  return {
      {.name = "golden",
       .inputs = {{"input", "u32[4]", data::values({255, 256, 1, 0})}},
       .golden = {data::values({255, 0, 1, 0})}},
      {"one", {{"input", "u32[1]", any}}},
      {"empty", {{"input", "u32[0]"}}},
      {"named", {{"input", "u32[n]", any}}, {}, {}, {{"n", 1001}}},
      {"unaligned", {{"input", "u32[260]", any}}, {}, {}, {}, true},
      {"saturating dtype", {{"input", "u32[67]", any}}, {{"dtype", "i8"}}},
  };
}

std::vector<Case> unpack_cases() {
  return {
      {"golden",
       {{"packed", "u32[4]", data::values({10, 20, 30, 40})},
        {"scales", "f32[2]", data::values({0.5, 2})}},
       {{"cols", "2"}},
       {data::values({5, 10, 60, 80})}},
      {.name = "short last row",
       .inputs = {{"packed", "u32[n]"}, {"scales", "f32[r]"}},
       .attributes = {{"cols", "7"}},
       .sizes = {{"n", 1000}, {"r", 143}}},
      {"unsigned",
       {{"packed", "u32[128]", data::uniform(0, UINT32_MAX)}, {"scales", "f32[1]"}},
       {{"cols", "500"}}},
      {.name = "unaligned f16",
       .inputs = {{"packed", "u32[96]"}, {"scales", "f32[96]"}},
       .attributes = {{"cols", "1"}, {"dtype", "f16"}},
       .strided = true},
      {"empty", {{"packed", "u32[0]"}, {"scales", "f32[0]"}}, {{"cols", "3"}}},
  };
}

void add_cases(Entries& ops) {
  ops["quant.int8_pack"].cases = pack_cases;
  ops["quant.int8_unpack"].cases = unpack_cases;
}

}  // namespace heddle::ops::int8
