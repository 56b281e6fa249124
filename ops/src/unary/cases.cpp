#include "cases.hpp"

namespace heddle::ops::unary {

/// `golden` is at -inf, -1, 0, 0.25, 2, inf and NaN.
auto cases(const std::vector<double>& golden, const std::vector<Case>& more = {}) {
  const CaseData sweep = data::by_index(
      [](int64_t i) { return (i % 2 == 0 ? 1 : -1) * std::exp2(double(i) / 4 - 8); });
  std::vector<Case> all = {
      {.name = "golden",
       .inputs = {{"x", "f32[7]", data::values({-kInfinity, -1, 0, 0.25, 2, kInfinity, NAN})}},
       .golden = {data::values(golden)}},
      {"from tiny to saturating", {{"x", "f16[m,16]", sweep}}, {{"dtype", "f32"}}, {}, {{"m", 4}}},
  };
  all.insert(all.end(), more.begin(), more.end());
  return [all] { return all; };
}

std::vector<Case> cast_cases() {
  return {
      {"golden",
       {{"x", "f32[4]", data::values({2049, 2051, 65519, 65520})}},
       {{"dtype", "f16"}},
       {data::values({2048, 2052, 65504, kInfinity})}},
      {"floats to integers",
       {{"x", "f16[6]", data::values({NAN, kInfinity, 510, -200, 2.75, -2.75})}},
       {{"dtype", "i8"}},
       {data::values({0, 127, 127, -128, 2, -2})}},
      {"integers saturate",
       {{"x", "i32[3]", data::values({-1, 7, 256})}},
       {{"dtype", "u8"}},
       {data::values({0, 7, 255})}},
      {"integers wrap",
       {{"x", "i64[4]", data::values({-1, 200, -129, 0x1p32 + 7})}},
       {{"dtype", "i8"}, {"wrap", "true"}},
       {data::values({-1, -56, 127, 7})}},
      {"floats to i64",
       {{"x", "f32[8]",
         data::values({NAN, -HUGE_VAL, 0x1p63, -2.75, 0x1.fffffep62, -0x1.000002p40, 0x1p32,
                       0x1.fffffep31})}},
       {{"dtype", "i64"}},
       {data::values(
           {0, -0x1p63, 0x1p63, -2, 0x1.fffffep62, -0x1.000002p40, 0x1p32, 0x1.fffffep31})}},
      {"i64 rounds once",
       {{"x", "i64[6]",
         data::values({0x1p40 + 0x1p16, 0x1p40 + 0x1p16 + 1, -0x1p40 - 0x1p16 - 1, -0x1p63, -7,
                       0x1p32 - 1})}},
       {{"dtype", "f32"}},
       {data::values({0x1p40, 0x1p40 + 0x1p17, -0x1p40 - 0x1p17, -0x1p63, -7, 0x1p32})}},
      {"i64 saturates",
       {{"x", "i64[5]", data::values({0x1p32 + 5, -0x1p32, 0x1p31, -3, 9})}},
       {{"dtype", "i32"}},
       {data::values({0x1p31 - 1, -0x1p31, 0x1p31 - 1, -3, 9})}},
      {"to i64", {{"x", "i8[3,5]"}}, {{"dtype", "i64"}}, {}, {}, true},
      {"to bool",
       {{"x", "f32[4]", data::values({0, -0.0, 0.25, NAN})}},
       {{"dtype", "bool"}},
       {data::values({0, 0, 1, 1})}},
      {"from bool", {{"x", "bool[3,5]"}}, {{"dtype", "f16"}}, {}, {}, true},
      {"from a format", {{"x", "q4_0[m,32]"}}, {{"dtype", "bf16"}}, {}, {{"m", 3}}},
  };
}

Case limits(const std::string& type) {
  return {type + " at its limits",
          {{"x", type + "[5]", data::values({-0x1p31, -7, 0, 100, 0x1p32})}}};
}

std::vector<Case> clamp_cases() {
  return {
      {"golden",
       {{"x", "f32[6]", data::values({-kInfinity, -2, 0.25, 3, kInfinity, NAN})}},
       {{"min", "-1"}, {"max", "0.5"}},
       {data::values({-1, -1, 0.25, 0.5, 0.5, NAN})}},
      {"the greatest wins", {{"x", "f16[3,5]"}}, {{"min", "2"}, {"max", "1"}}, {}, {}, true},
      {"one limit, past the type", {{"x", "u8[m,4]"}}, {{"min", "-3"}}, {}, {{"m", 5}}},
      {"integers", {{"x", "i32[9]"}}, {{"min", "-20"}, {"max", "50"}}},
  };
}

// The golden values are NumPy's and SciPy's.
void add_cases(Entries& ops) {
  const Case halves{
      "halves", {{"x", "f32[12]", data::by_index([](int64_t i) { return double(i - 6) / 2; })}}};
  const Case every_size{"every size", {{"x", "f32[276]", data::by_index([](int64_t i) {
                                          return std::ldexp(
                                              i > 30 && i % 3 == 0 ? -1.2345678 : 1.7654321,
                                              int(i) - 149);
                                        })}}};
  ops["math.neg"].cases = cases({kInfinity, 1, 0, -0.25, -2, -kInfinity, NAN},
                                {limits("i32"), limits("u32"), limits("i8")});
  ops["math.abs"].cases = cases({kInfinity, 1, 0, 0.25, 2, kInfinity, NAN},
                                {limits("i32"), limits("u32"), limits("i8")});
  ops["math.sign"].cases = cases({-1, -1, 0, 1, 1, 1, NAN}, {limits("i32"), limits("u32")});
  ops["math.floor"].cases = cases({-kInfinity, -1, 0, 0, 2, kInfinity, NAN}, {halves});
  ops["math.ceil"].cases = cases({-kInfinity, -1, 0, 1, 2, kInfinity, NAN}, {halves});
  ops["math.round"].cases = cases({-kInfinity, -1, 0, 0, 2, kInfinity, NAN}, {halves});
  ops["math.log"].cases =
      cases({NAN, NAN, -kInfinity, -1.38629436, 0.693147181, kInfinity, NAN}, {every_size});
  ops["math.rsqrt"].cases = cases({NAN, NAN, kInfinity, 2, 0.707106781, 0, NAN}, {every_size});
  ops["math.sin"].cases =
      cases({NAN, -0.841470985, 0, 0.247403959, 0.909297427, NAN, NAN}, {every_size});
  ops["math.cos"].cases =
      cases({NAN, 0.540302306, 1, 0.968912422, -0.416146837, NAN, NAN}, {every_size});
  ops["math.erf"].cases = cases({-1, -0.842700793, 0, 0.27632639, 0.995322265, 1, NAN});
  ops["math.softplus"].cases =
      cases({0, 0.313261688, 0.693147181, 0.82593942, 2.12692801, kInfinity, NAN}, {every_size});
  ops["math.logical_not"].cases = cases({0, 0, 1, 0, 0, 0, 0});
  ops["math.clamp"].cases = clamp_cases;
  ops["math.exp"].cases = cases({0, 0.367879441, 1, 1.28402542, 7.3890561, kInfinity, NAN},
                                {{"a scalar", {{"x", "bf16[]"}}}});
  ops["math.sqrt"].cases = cases({NAN, NAN, 0, 0.5, 1.41421356, kInfinity, NAN});
  ops["math.tanh"].cases = cases({-1, -0.761594156, 0, 0.244918662, 0.96402758, 1, NAN});
  ops["math.sigmoid"].cases = cases({0, 0.268941421, 0.5, 0.562176501, 0.880797078, 1, NAN});
  ops["math.relu"].cases = cases({0, 0, 0, 0.25, 2, kInfinity, NAN},
                                 {{"integers", {{"x", "i8[3,5]"}}, {}, {}, {}, true}});
  ops["math.gelu"].cases = cases({0, -0.158655254, 0, 0.149676581, 1.95449974, kInfinity, NAN});
  ops["math.gelu_tanh"].cases =
      cases({0, -0.158808009, 0, 0.149675351, 1.95459769, kInfinity, NAN});
  ops["math.silu"].cases = cases({0, -0.268941421, 0, 0.140544125, 1.76159416, kInfinity, NAN},
                                 {{"a format", {{"x", "q4_0[2,32]"}}}});
  ops["math.cast"].cases = cast_cases;
}

}  // namespace heddle::ops::unary
