#include "cases.hpp"

namespace heddle::ops::reduce {

Case golden(std::vector<double> result) {
  return {
      .name = "golden",
      .inputs = {{"x", "f32[3,4]", data::values({1, -8, 2, 3, 1, NAN, 2, 3, 0, 1, -kInfinity, 2})}},
      .golden = {data::values(std::move(result))}};
}

std::vector<Case> sum_cases() {
  return {golden({-2, NAN, -kInfinity}),
          {"beyond f16", {{"x", "f16[2,1048]", data::uniform(50, 150)}}, {{"dtype", "f32"}}},
          {"integers in parts", {{"x", "i8[2,n]"}}, {}, {}, {{"n", 77}}},
          {"i64", {{"x", "i64[3,n]", data::uniform(-1e12, 1e12)}}, {}, {}, {{"n", 77}}},
          {"integers wrap", {{"x", "i32[9,2,5]", data::uniform(0, 2e9)}}, {{"axis", "0"}}},
          {.name = "bytes give i32",
           .inputs = {{"x", "u8[4]", data::values({200, 200, 200, 200})}},
           .golden = {data::values({800})}},
          {"integers to a float do not wrap",
           {{"x", "i32[3,8]", data::uniform(1e9, 2e9)}},
           {{"dtype", "f32"}}},
          {"an empty sum", {{"x", "f32[3,0]"}}, {}, {data::values({0, 0, 0})}}};
}

std::vector<Case> mean_cases() {
  return {golden({-0.5, NAN, -kInfinity}),
          {"the mean of nothing", {{"x", "f32[2,0]"}}, {}, {data::values({NAN, NAN})}},
          {"a named middle axis", {{"x", "bf16[3,n,6]"}}, {{"axis", "-2"}}, {}, {{"n", 37}}, true}};
}

std::vector<Case> amax_cases() {
  return {golden({8, NAN, kInfinity}), {"a format", {{"x", "q4_0[m,96]"}}, {}, {}, {{"m", 70}}}};
}

std::vector<Case> ordered_cases(std::vector<double> result) {
  return {
      golden(std::move(result)),
      {"long rows, with ties", {{"x", "i8[2,n]", data::uniform(-9, -2)}}, {}, {}, {{"n", 1077}}},
      {"long rows", {{"x", "f32[5,300]"}}},
      {"the limits of u32", {{"x", "u32[2,2]", data::values({0, 0, 0x1p32, 0x1p32})}}},
      {"bools", {{"x", "bool[2,9]"}}, {{"axis", "0"}}},
      {"a middle axis", {{"x", "f16[5,37,6]"}}, {{"axis", "1"}}, {}, {}, true}};
}

std::vector<Case> logsumexp_cases() {
  return {golden({3.40761708, NAN, 2.40760596}),
          {.name = "no overflow",
           .inputs = {{"x", "f32[3,2]",
                       data::values({1000, 1000, -kInfinity, -kInfinity, kInfinity, 1})}},
           .golden = {data::values({1000.69315, -kInfinity, kInfinity})}},
          {"long rows",
           {{"x", "bf16[5,n]", data::uniform(-9, 9)}},
           {{"dtype", "f32"}},
           {},
           {{"n", 1077}}}};
}

std::vector<Case> cumsum_cases() {
  return {golden({1, -7, -5, -2, 1, NAN, NAN, NAN, 0, 1, -kInfinity, -kInfinity}),
          {"golden, exclusive and from the end",
           {{"x", "i32[5]", data::values({1, 2, 3, 4, 5})}},
           {{"exclusive", "true"}, {"reverse", "true"}},
           {data::values({14, 12, 9, 5, 0})}},
          {"long rows", {{"x", "f32[2,4104]", data::uniform(0, 1)}}},
          {"i64", {{"x", "i64[2,300]", data::uniform(-1e12, 1e12)}}},
          {"bools, named", {{"x", "bool[5,n]"}}, {{"exclusive", "true"}}, {}, {{"n", 301}}},
          {"the first axis", {{"x", "f16[37,6]"}}, {{"axis", "0"}}, {}, {}, true}};
}

std::vector<Case> product_cases(std::vector<double> result) {
  return {golden(std::move(result)),
          {"long rows", {{"x", "f32[2,n]", data::uniform(0.9, 1.1)}}, {}, {}, {{"n", 1077}}},
          {"parts that pass the range of f32",
           {{"x", "f32[2,8]",
             data::values({1e-30, 1, 1e30, 1e30, 1e-30, 1e-42, 1e38, -1e5,  //
                           0, 1, 1e30, 1e30, 1e30, 1e30, 1e30, 1e30})}}},
          {"integers wrap", {{"x", "i32[9,2,5]", data::uniform(-2e4, 2e4)}}, {{"axis", "0"}}},
          {"i64", {{"x", "i64[3,4]", data::uniform(-9e3, 9e3)}}, {}, {}, {}, true},
          {"bytes to a float", {{"x", "u8[3,8]"}}, {{"dtype", "f32"}}}};
}

std::vector<Case> running_extreme_cases(std::vector<double> result) {
  std::vector<Case> all = ordered_cases(std::move(result));
  all.push_back({"i64, from the end",
                 {{"x", "i64[2,300]", data::uniform(-1e12, 1e12)}},
                 {{"reverse", "true"}}});
  return all;
}

// The golden values are NumPy's and SciPy's.
void add_cases(Entries& ops) {
  ops["math.reduce_max"].cases = [] { return ordered_cases({3, NAN, 2}); };
  ops["math.reduce_min"].cases = [] { return ordered_cases({-8, NAN, -kInfinity}); };
  ops["math.argmax"].cases = [] { return ordered_cases({3, 1, 3}); };
  ops["math.logsumexp"].cases = logsumexp_cases;
  ops["math.cumsum"].cases = cumsum_cases;
  ops["math.prod"].cases = [] { return product_cases({-48, NAN, NAN}); };
  ops["math.cumprod"].cases = [] {
    return product_cases({1, -8, -16, -48, 1, NAN, NAN, NAN, 0, 0, NAN, NAN});
  };
  ops["math.cummin"].cases = [] {
    return running_extreme_cases({1, -8, -8, -8, 1, NAN, NAN, NAN, 0, 0, -kInfinity, -kInfinity});
  };
  ops["math.cummax"].cases = [] {
    return running_extreme_cases({1, 1, 2, 3, 1, NAN, NAN, NAN, 0, 1, 1, 2});
  };
  ops["math.sum"].cases = sum_cases;
  ops["math.mean"].cases = mean_cases;
  ops["math.amax"].cases = amax_cases;
}

}  // namespace heddle::ops::reduce
