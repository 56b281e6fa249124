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
      {"i64",
       {{"a", "i64[4,1]", data::values({-0x1p33 - 5, -7, 0x1p32 - 1, 0x1p33})},
        {"b", "i64[4]", data::values({-1, 0, 3, 1000003})}}},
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
      {"i64",
       {{"cond", "bool[3,8]"}, {"a", "i64[3,8]", data::uniform(-1e15, 1e15)}, {"b", "i32[8]"}}},
      {"bools", {{"cond", "bool[3,8]"}, {"a", "bool[3,8]"}, {"b", "bool[8]"}}, {}, {}, {}, true},
  };
}

auto predicate_cases(const std::vector<double>& golden) {
  return [golden] {
    return std::vector<Case>{
        {.name = "golden",
         .inputs = {{"a", "f32[8]", data::values({1, 2, 3, -0.0, NAN, 1, kInfinity, 0})},
                    {"b", "f32[8]", data::values({2, 2, -3, 0, 1, NAN, kInfinity, 5})}},
         .golden = {data::values(golden)}},
        {"integers by their values",
         {{"a", "i64[4,1]", data::values({-1, 0, 0x1p32 - 1, 0x1p32})},
          {"b", "u32[4]", data::values({0, 1, 0x1p31, 0x1p32 - 1})}}},
        {"bools and bytes",
         {{"a", "bool[m,8]"}, {"b", "i8[8]", data::uniform(-1, 2)}},
         {},
         {},
         {{"m", 5}},
         true},
    };
  };
}

std::vector<Case> power_cases() {
  return {
      {.name = "golden",
       .inputs = {{"a", "f32[13]",
                   data::values({3, -2, -2, -2, 2, 0, 0, NAN, 1, -1, -kInfinity, 0.5, -8})},
                  {"b", "f32[13]",
                   data::values({6, 3, -2, 0.5, 0.5, 0, -1, 0, NAN, kInfinity, 3, kInfinity, 65})}},
       .golden = {data::values({729, -8, 0.25, NAN, 1.41421356, 1, kInfinity, 1, 1, 1, -kInfinity,
                                0, -5.02168139e+58})}},
      {"any exponent",
       {{"a", "f32[9,1]", data::uniform(0, 9)}, {"b", "f16[16]", data::uniform(-9, 9)}}},
      {"whole exponents",
       {{"a", "f32[9,1]", data::uniform(-2, 2)}, {"b", "i8[16]", data::uniform(-70, 70)}}},
      {"integers",
       {{"a", "i32[9,1]", data::uniform(-3, 3)}, {"b", "i32[12]", data::uniform(-9, 40)}}},
  };
}

std::vector<Case> angle_cases() {
  const CaseData edges = data::values({0, -0.0, 1e-42, -3e-39, 1e-30, 3e38, -2e38, kInfinity});
  return {
      {.name = "golden",
       .inputs = {{"a", "f32[8]", data::values({1, -3, 2, 0, -0.0, kInfinity, NAN, 1})},
                  {"b", "f32[8]", data::values({2, 4, -1, -0.0, -5, -kInfinity, 1, NAN})}},
       .golden = {data::values({0.463647609, -0.643501109, 2.03444394, 3.14159265, -3.14159265,
                                2.35619449, NAN, NAN})}},
      {"all around", {{"a", "f32[40,1]"}, {"b", "f16[40]"}}},
      {"the ends of the range", {{"a", "f32[8,1]", edges}, {"b", "f32[8]", edges}}},
  };
}

auto bit_cases(const std::vector<double>& golden, const std::vector<double>& of_bytes) {
  return [golden, of_bytes] {
    const CaseData counts = data::values({-1, 0, 1, 7, 31, 32, 33, 63, 64, 0x1p32});
    return std::vector<Case>{
        {.name = "golden",
         .inputs = {{"a", "i32[5]", data::values({12, -12, 5, -7, 1})},
                    {"b", "i32[5]", data::values({10, 2, -1, 32, 31})}},
         .golden = {data::values(golden)}},
        {.name = "golden bytes keep their low bits",
         .inputs = {{"a", "u8[3]", data::values({200, 15, 129})},
                    {"b", "i8[3]", data::values({-3, 4, 1})}},
         .golden = {data::values(of_bytes)}},
        {"u32", {{"a", "u32[6,1]", data::uniform(0, 4e9)}, {"b", "u32[10]", counts}}},
        {"i64", {{"a", "i64[6,1]", data::uniform(-1e15, 1e15)}, {"b", "i64[10]", counts}}},
        {"bytes", {{"a", "u8[3,8]"}, {"b", "i8[8]", data::uniform(0, 8)}}, {}, {}, {}, true},
    };
  };
}

// The golden values are NumPy's.
void add_cases(Entries& ops) {
  ops["math.pow"].cases = power_cases;
  ops["math.atan2"].cases = angle_cases;
  ops["math.bitwise_and"].cases = bit_cases({8, 0, 5, 32, 1}, {200, 4, 1});
  ops["math.bitwise_or"].cases = bit_cases({14, -10, -1, -7, 31}, {253, 15, 129});
  ops["math.bitwise_xor"].cases = bit_cases({6, -10, -6, -39, 30}, {53, 11, 128});
  ops["math.shift_left"].cases = bit_cases({12288, -48, 0, 0, -0x1p31}, {0, 240, 2});
  ops["math.shift_right"].cases = bit_cases({0, -3, 0, -1, 0}, {0, 0, 64});
  ops["math.equal"].cases = predicate_cases({0, 1, 0, 1, 0, 0, 1, 0});
  ops["math.not_equal"].cases = predicate_cases({1, 0, 1, 0, 1, 1, 0, 1});
  ops["math.less"].cases = predicate_cases({1, 0, 0, 0, 0, 0, 0, 1});
  ops["math.less_equal"].cases = predicate_cases({1, 1, 0, 1, 0, 0, 1, 1});
  ops["math.greater"].cases = predicate_cases({0, 0, 1, 0, 0, 0, 0, 0});
  ops["math.greater_equal"].cases = predicate_cases({0, 1, 1, 1, 0, 0, 1, 0});
  ops["math.logical_and"].cases = predicate_cases({1, 1, 1, 0, 1, 1, 1, 0});
  ops["math.logical_or"].cases = predicate_cases({1, 1, 1, 0, 1, 1, 1, 1});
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
  ops["math.fmod"].cases =
      cases({2, -0.0, NAN, NAN, NAN}, "i32",
            {"far apart",
             {{"a", "f32[6,1]", data::values({1, -1e30, 3e38, 0.75, -7, 1e-30})},
              {"b", "f32[6]", data::values({0.1, -7, 0, kInfinity, 3e-20, 0.75})}}});
  ops["math.min"].cases =
      cases({4, -3, -kInfinity, NAN, NAN}, "i32", {"scalars", {{"a", "f16[]"}, {"b", "f32[]"}}});
  ops["math.max"].cases =
      cases({6, 0.5, kInfinity, NAN, NAN}, "u32",
            {"a format and bools", {{"a", "q4s/b16[2,1,20]"}, {"b", "bool[3,20]"}}});
  ops["math.where"].cases = where_cases;
}

}  // namespace heddle::ops::binary
