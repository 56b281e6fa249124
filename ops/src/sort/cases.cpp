#include "cases.hpp"

namespace heddle::ops::sort {

std::vector<Case> cases() {
  const Case::Input x = {"x", "f32[8]",
                         data::values({0, 3, -kInfinity, NAN, 3, kInfinity, -0.0, -1})};
  return {
      {"golden",
       {x},
       {},
       {data::values({-kInfinity, -1, 0, 0, 3, 3, kInfinity, NAN}),
        data::values({2, 7, 0, 6, 1, 4, 5, 3})}},
      {"golden, descending",
       {x},
       {{"descending", "true"}},
       {data::values({NAN, kInfinity, 3, 3, 0, 0, -1, -kInfinity}),
        data::values({3, 5, 1, 4, 0, 6, 7, 2})}},
      {"many short rows", {{"x", "f16[70,5]"}}, {{"index_dtype", "i64"}}, {}, {}, true},
      {"the first axis", {{"x", "i8[37,6]"}}, {{"axis", "0"}, {"descending", "true"}}},
      {"the limits of u32", {{"x", "u32[5]", data::values({0x1p32, 0, 7, 0x1p32, 0})}}},
      {"several tiles, with ties", {{"x", "bf16[2,4500]"}}},
      {"a named length", {{"x", "f32[2,n<=9000]"}}, {}, {}, {{"n", 2100}}},
  };
}

void add_cases(Entries& ops) { ops["math.sort"].cases = cases; }

}  // namespace heddle::ops::sort
