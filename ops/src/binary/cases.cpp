#include "cases.hpp"

namespace heddle::ops::binary {

/// `golden` is of [6, -3, inf, NaN, 1] and [4, 0.5, -inf, 1, NaN].
auto cases(const std::vector<double>& golden, const std::string& integers, const Case& more) {
  std::vector<Case> all = {
      {.name = "golden",
       .inputs = {{"a", "f32[5]", data::values({6, -3, kInfinity, NAN, 1})},
                  {"b", "f32[5]", data::values({4, 0.5, -kInfinity, 1, NAN})}},
       .golden = {data::values(golden)}},
      {"integers at their limits",
       {{"a", integers + "[4,1]", data::values({-0x1p31, -7, 100, 0x1p32})},
        {"b", integers + "[4]", data::values({-1, 0, 3, 0x1p31})}}},
      more,
  };
  return [all = std::move(all)] { return std::vector(all); };
}

std::vector<Case> sum_cases() {
  std::vector<Case> all = cases({10, -2.5, NAN, NAN, NAN}, "i32",
                                {.name = "names that turn out to be 1",
                                 .inputs = {{"a", "f32[m,n]"}, {"b", "f16[k,j]"}},
                                 .sizes = {{"m", 3}, {"n", 1}, {"k", 1}, {"j", 5}}})();
  repeat_at(all, "names that turn out to be 1", {{"m", 2}, {"n", 4}, {"k", 2}, {"j", 1}});
  repeat_at(all, "names that turn out to be 1", {{"m", 1}, {"n", 2}, {"k", 3}, {"j", 2}});
  return all;
}

std::vector<Case> where_cases() {
  return {
      {.name = "golden",
       .inputs = {{"cond", "bool[3]", data::values({1, 0, 1})},
                  {"a", "f32[3]", data::values({1, NAN, 3})},
                  {"b", "f32[]", data::values({-kInfinity})}},
       .golden = {data::values({1, -kInfinity, 3})}},
      {.name = "each adds an axis",
       .inputs = {{"cond", "bool[m,1,1]"}, {"a", "f16[3,1]"}, {"b", "q8_0[32]"}},
       .sizes = {{"m", 5}}},
      {"bools", {{"cond", "bool[3,8]"}, {"a", "bool[3,8]"}, {"b", "bool[8]"}}, {}, {}, {}, true},
  };
}

void add_cases(Entries& ops) {
  ops["math.add"].cases = sum_cases;
  ops["math.sub"].cases =
      cases({2, -3.5, kInfinity, NAN, NAN}, "u32",
            {"bytes saturate", {{"a", "u8[3,16]"}, {"b", "i8[16]"}}, {}, {}, {}, true});
  ops["math.mul"].cases = cases({24, -1.5, -kInfinity, NAN, NAN}, "i32",
                                {.name = "a scale a row",
                                 .inputs = {{"a", "f16[m,1]"}, {"b", "q4_1[m,64]"}},
                                 .attributes = {{"dtype", "f32"}},
                                 .sizes = {{"m", 3}}});
  ops["math.div"].cases =
      cases({1.5, -6, NAN, NAN, NAN}, "i32",
            {"integers by a float", {{"a", "i8[2,3,4]"}, {"b", "bf16[]"}}, {{"dtype", "f16"}}});
  ops["math.min"].cases =
      cases({4, -3, -kInfinity, NAN, NAN}, "i32", {"scalars", {{"a", "f16[]"}, {"b", "f32[]"}}});
  ops["math.max"].cases =
      cases({6, 0.5, kInfinity, NAN, NAN}, "u32",
            {"a format and bools", {{"a", "q4s/b16[2,1,20]"}, {"b", "bool[3,20]"}}});
  ops["math.where"].cases = where_cases;
}

}  // namespace heddle::ops::binary
