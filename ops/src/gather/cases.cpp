#include "cases.hpp"

namespace heddle::ops::gather {

Case::Input six_values() { return {"x", "f32[2,3]", data::values({1, 2, 3, 4, 5, 6})}; }

std::vector<Case> take_cases() {
  const CaseData some_bad = data::uniform(-12, 11);
  return {
      {"golden",
       {six_values(), {"indices", "i32[5]", data::values({2, -3, 3, -4, -0x1p31})}},
       {{"axis", "1"}},
       {data::values({3, 1, 0, 0, 0, 6, 4, 0, 0, 0})}},
      {"i64 indices do not wrap",
       {six_values(), {"indices", "i64[3]", data::values({0x1p32, -1, -0x1p32})}},
       {},
       {data::values({0, 0, 0, 4, 5, 6, 0, 0, 0})}},
      {"rows of a format", {{"x", "q4_0[10,64]"}, {"indices", "i32[2,9]", some_bad}}},
      {"one index",
       {{"x", "i64[3,10,2]"}, {"indices", "i32[]", data::values({-2})}},
       {{"axis", "1"}}},
      {"named",
       {{"x", "u8[2,v,k]"}, {"indices", "i32[n]", some_bad}},
       {{"axis", "-2"}},
       {},
       {{"v", 10}, {"k", 12}, {"n", 7}},
       true},
  };
}

std::vector<Case> take_along_cases() {
  const CaseData some_bad = data::uniform(-7, 6);
  return {
      {"golden",
       {six_values(), {"indices", "i32[2,2]", data::values({2, 3, -3, 1})}},
       {{"axis", "1"}},
       {data::values({3, 0, 4, 5})}},
      {"both broadcast", {{"x", "f16[5,1,8]"}, {"indices", "i64[9,6,1]", some_bad}}},
      {"named",
       {{"x", "i8[m,5]"}, {"indices", "i32[j,n]", some_bad}},
       {{"axis", "-1"}},
       {},
       {{"m", 6}, {"j", 1}, {"n", 7}},
       true},
  };
}

std::vector<Case> put_along_cases() {
  const CaseData some_bad = data::uniform(-7, 6);
  return {
      {"golden",
       {six_values(),
        {"indices", "i32[2,2]", data::values({2, -1, 3, 0})},
        {"updates", "f32[2,2]", data::values({7, 8, 9, 10})}},
       {{"axis", "1"}},
       {data::values({1, 2, 8, 10, 5, 6})}},
      {"one value", {{"x", "i32[5,8]"}, {"indices", "i64[3,1]", some_bad}, {"updates", "i8[]"}}},
      {"named, with many repeats",
       {{"x", "f16[m,5]"}, {"indices", "i32[m,n]", some_bad}, {"updates", "f32[m,n]"}},
       {{"axis", "-1"}},
       {},
       {{"m", 6}, {"n", 70}},
       true},
  };
}

std::vector<Case> accumulate_cases() {
  const CaseData some_bad = data::uniform(-7, 6);
  const auto golden = [](const std::string& reduction, std::vector<double> result) {
    return Case{"golden, by " + reduction,
                {six_values(),
                 {"indices", "i32[2,3]", data::values({2, -1, 0, 3, 1, 1})},
                 {"updates", "f32[2,3]", data::values({7, -8, 9, 10, 0.5, 12})}},
                {{"axis", "1"}, {"reduction", reduction}},
                {data::values(std::move(result))}};
  };
  return {
      golden("add", {10, 2, 2, 4, 17.5, 6}),
      golden("mul", {9, 2, -168, 4, 30, 6}),
      golden("min", {1, 2, -8, 4, 0.5, 6}),
      golden("max", {9, 2, 7, 4, 12, 6}),
      {"counts", {{"x", "i64[5]"}, {"indices", "i64[2500]", some_bad}, {"updates", "i8[]"}}},
      {"whole rows, named",
       {{"x", "f16[m,12]"}, {"indices", "i32[n,1]", some_bad}, {"updates", "f32[n,12]"}},
       {},
       {},
       {{"m", 6}, {"n", 70}},
       true},
  };
}

void add_cases(Entries& ops) {
  ops["tensor.gather"].cases = take_cases;
  ops["tensor.gather_elements"].cases = take_along_cases;
  ops["tensor.scatter_elements"].cases = put_along_cases;
  ops["tensor.scatter_reduce"].cases = accumulate_cases;
}

}  // namespace heddle::ops::gather
