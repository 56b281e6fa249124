#include "cases.hpp"

namespace heddle::ops::views {

std::vector<Case> reshape_cases() {
  return {
      {"golden",
       {{"x", "f32[2,3]", data::values({1, 2, 3, 4, 5, 6})}},
       {{"shape", "3x-1"}},
       {data::values({1, 2, 3, 4, 5, 6})}},
      {"blocks apart", {{"x", "q4_0[3,96]"}}, {{"shape", "1x3x-1x24"}}},
      {"strided", {{"x", "f16[2,3,1,4,6]"}}, {{"shape", "3x2x24x1"}}, {}, {}, true},
      {.name = "names kept",
       .inputs = {{"x", "i8[b<=4,s,12]"}},
       .attributes = {{"shape", "bxsx3x4"}},
       .sizes = {{"b", 2}, {"s", 5}},
       .strided = true},
      {"names joined", {{"x", "f32[b,s,6]"}}, {{"shape", "-1x4"}}, {}, {{"b", 2}, {"s", 3}}, true},
      {"a scalar", {{"x", "bool[]"}}, {{"shape", "1x1"}}},
      {"empty", {{"x", "f32[0,6]"}}, {{"shape", "2x-1"}}},
  };
}

std::vector<Case> transpose_cases() {
  return {
      {"golden",
       {{"x", "f32[2,1,3]", data::values({1, 2, 3, 4, 5, 6})}},
       {{"order", "1x2x0"}},
       {data::values({1, 4, 2, 5, 3, 6})}},
      {"heads", {{"x", "f16[2,s,3,8]"}}, {{"order", "0x2x1x3"}}, {}, {{"s", 5}}, true},
      {"reversed, from a format", {{"x", "q8_0[5,32]"}}},
      {"from the last", {{"x", "u8[2,3,5]"}}, {{"order", "-1x0x-2"}}},
  };
}

std::vector<Case> slice_cases() {
  const Case::Input digits = {"x", "i32[8]", data::values({0, 1, 2, 3, 4, 5, 6, 7})};
  return {
      {"golden",
       {digits},
       {{"start", "1"}, {"stop", "-2"}, {"step", "2"}},
       {data::values({1, 3, 5})}},
      {"backwards",
       {digits},
       {{"start", "99"}, {"stop", "1"}, {"step", "-3"}},
       {data::values({7, 4})}},
      {"the last token", {{"x", "f16[2,s,8]"}}, {{"axis", "1"}, {"start", "-1"}}, {}, {{"s", 5}}},
      {"within blocks", {{"x", "q4_0[3,96]"}}, {{"axis", "-1"}, {"start", "20"}, {"stop", "68"}}},
      {.name = "named columns",
       .inputs = {{"x", "f32[3,n<=16]"}},
       .attributes = {{"axis", "1"}, {"start", "-20"}, {"stop", "-2"}},
       .sizes = {{"n", 11}},
       .strided = true},
      {"named, backwards", {{"x", "u8[n,3]"}}, {{"start", "-2"}, {"step", "-2"}}, {}, {{"n", 6}}},
      {.name = "to a named size",
       .inputs = {{"x", "f32[n,m]"}},
       .attributes = {{"axis", "1"}, {"stop", "n"}},
       .sizes = {{"n", 3}, {"m", 7}}},
      {.name = "from a named size",
       .inputs = {{"x", "q8_0[n<=40,64]"}},
       .attributes = {{"axis", "1"}, {"start", "n"}},
       .sizes = {{"n", 5}}},
      {"nothing", {{"x", "f32[4,3]"}}, {{"start", "3"}, {"stop", "1"}}},
      {"each other row, in its format",
       {{"x", "q4a/b16/f16[2,9,40]"}},
       {{"axis", "1"}, {"start", "1"}, {"step", "2"}, {"keep_format", "true"}}},
  };
}

std::vector<Case> concat_cases() {
  return {
      {"golden",
       {{"a", "f32[2,1]", data::values({1, 2})}, {"b", "f32[2,2]", data::values({3, 4, 5, 6})}},
       {{"axis", "1"}},
       {data::values({1, 3, 4, 2, 5, 6})}},
      {"a format after floats", {{"a", "f16[3,12]"}, {"b", "q8_0[3,32]"}}, {{"axis", "-1"}}},
      {.name = "named",
       .inputs = {{"a", "i8[2,m,k]"}, {"b", "i8[2,n,8]"}},
       .attributes = {{"axis", "1"}},
       .sizes = {{"m", 3}, {"n", 2}, {"k", 8}},
       .strided = true},
      {"one is empty", {{"a", "bool[0,4]"}, {"b", "bool[3,4]"}}},
      {"five",
       {{"a", "f16[2,8]"},
        {"b", "f32[2,n]"},
        {"c", "f16[2,4]"},
        {"d", "bf16[2,3]"},
        {"e", "f16[2,8]"}},
       {{"axis", "1"}},
       {},
       {{"n", 5}}},
      {"rows of a format",
       {{"a", "q4_k[3,256]"}, {"b", "q4_k[n,256]"}, {"c", "q4_k[2,256]"}},
       {},
       {},
       {{"n", 2}}},
      {"columns of a scheme",
       {{"a", "q4a/b16/f16[3,32]"}, {"b", "q4a/b16/f16[3,21]"}},
       {{"axis", "1"}}},
      {"rows of AWQ", {{"a", "awq/b16[8,32]"}, {"b", "awq/b16[16,32]"}}},
      {"a scale that spans the axis",
       {{"a", "q8s/row[3,8]"}, {"b", "q8s/row[3,8]"}},
       {{"axis", "1"}}},
  };
}

std::vector<Case> stack_cases() {
  return {
      {"golden",
       {{"a", "f32[2]", data::values({1, 2})}, {"b", "f32[2]", data::values({3, 4})}},
       {{"axis", "-1"}},
       {data::values({1, 3, 2, 4})}},
      {"scalars", {{"a", "i32[]"}, {"b", "i32[]"}, {"c", "i32[]"}}},
      {"named",
       {{"a", "f16[m,8]"}, {"b", "f32[m,8]"}, {"c", "q8s/row[m,8]"}},
       {{"axis", "1"}},
       {},
       {{"m", 5}},
       true},
      {"experts in a format", {{"a", "q4_0[5,64]"}, {"b", "q4_0[5,64]"}, {"c", "q4_0[5,64]"}}},
      {"experts of GPTQ", {{"a", "gptq4/b16/g_idx[8,32]"}, {"b", "gptq4/b16/g_idx[8,32]"}}},
  };
}

std::vector<Case> range_cases() {
  return {
      {"golden",
       {{"start", "i32[]", data::values({10})}},
       {{"length", "4"}, {"step", "-3"}},
       {data::values({10, 7, 4, 1})}},
      {"floats", {{"start", "f32[1]"}}, {{"length", "37"}, {"step", "0.1"}}},
      {"past i32",
       {{"start", "u32[]", data::values({0x1p32 - 3})}},
       {{"length", "8"}, {"dtype", "i64"}}},
  };
}

std::vector<Case> broadcast_cases() {
  return {
      {"golden",
       {{"x", "f32[2,1]", data::values({1, 2})}},
       {{"shape", "2x1x2"}},
       {data::values({1, 1, 2, 2, 1, 1, 2, 2})}},
      {"to a named size", {{"x", "i8[1,n]"}}, {{"shape", "nxn"}}, {}, {{"n", 5}}, true},
      {"a format", {{"x", "q4_0[2,1,32]"}}, {{"shape", "5x32"}}},
      {"in its format",
       {{"x", "q4a/b16/f16[2,1,40]"}},
       {{"shape", "3x1x5x1"}, {"keep_format", "true"}}},
  };
}

std::vector<Case> pad_cases() {
  const auto golden = [](const std::string& mode, std::vector<double> values) {
    return Case{"golden, " + mode,
                {{"x", "i32[2,3]", data::values({1, 2, 3, 4, 5, 6})}},
                {{"before", "1x4"}, {"after", "1"}, {"mode", mode}, {"value", "9"}},
                {data::values(std::move(values))}};
  };
  // The golden values are NumPy's.
  return {
      golden("constant", {9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 1, 2, 3, 9, 9, 9, 9, 9, 4, 5, 6, 9}),
      golden("edge", {1, 1, 1, 1, 1, 2, 3, 3, 1, 1, 1, 1, 1, 2, 3, 3, 4, 4, 4, 4, 4, 5, 6, 6}),
      golden("reflect", {4, 5, 6, 5, 4, 5, 6, 5, 1, 2, 3, 2, 1, 2, 3, 2, 4, 5, 6, 5, 4, 5, 6, 5}),
      golden("wrap", {6, 4, 5, 6, 4, 5, 6, 4, 3, 1, 2, 3, 1, 2, 3, 1, 6, 4, 5, 6, 4, 5, 6, 4}),
      {"rows of a format", {{"x", "q8_0[5,3,32]"}}, {{"before", "2x0"}, {"value", "-1.5"}}},
      {"by a named size",
       {{"x", "f16[m,n]"}},
       {{"after", "m"}, {"mode", "reflect"}},
       {},
       {{"m", 5}, {"n", 3}},
       true},
      {"rows of zeros, in its format",
       {{"x", "q4a/b16/f16[2,3,40]"}},
       {{"before", "1x2x0"}, {"after", "1x0"}, {"keep_format", "true"}}},
  };
}

void add_cases(Entries& ops) {
  ops["tensor.stack"].cases = stack_cases;
  ops["tensor.arange"].cases = range_cases;
  ops["tensor.broadcast"].cases = broadcast_cases;
  ops["tensor.pad"].cases = pad_cases;
  ops["tensor.reshape"].cases = reshape_cases;
  ops["tensor.transpose"].cases = transpose_cases;
  ops["tensor.slice"].cases = slice_cases;
  ops["tensor.concat"].cases = concat_cases;
}

}  // namespace heddle::ops::views
