#include "cases.hpp"

namespace heddle::ops::cache_write {

std::vector<Case> cases() {
  const std::string untouched(68, 'a');
  std::vector<Case> all = {
      {.name = "golden",
       .inputs = {{"cache", "f16[2,2,1,2]", all_of(9)},
                  {"x", "f32[5,1,2]", data::values({1, 2049, 3, 4, 5, 6, 7, 8, -1, -2})},
                  {"slots", "i32[5]", data::values({3, -1, 0, 4, -2147483648.0})}},
       .golden = {data::values({5, 6, 9, 9, 9, 9, 1, 2048})}},
      // With an amax of 127 the scale is 1, and halves round away from zero.
      {.name = "golden q8_0",
       .inputs = {{"cache", "q8_0[2,1,1,32]", data::hex({untouched + untouched})},
                  {"x", "f32[1,1,32]", data::by_index([](int64_t i) {
                     return i == 0 ? -127 : i == 31 ? 2.5 : 0;
                   })},
                  {"slots", "i32[1]", data::values({1})}},
       .golden = {data::hex({untouched + "003c81" + std::string(60, '0') + "03"})}},
      {.name = "the last row to name a slot wins",
       .inputs = {{"cache", "f32[1,3,1,1]", all_of(9)},
                  {"x", "f32[300,1,1]", data::by_index([](int64_t i) { return i; })},
                  {"slots", "i32[300]",
                   data::by_index([](int64_t i) { return i % 290 == 1 ? 0 : 2; })}},
       .golden = {data::values({291, 9, 299})}},
      {"a page whose offset would wrap",
       {{"cache", "bf16[1,16,8,128]"},
        {"x", "f16[2,8,128]"},
        {"slots", "i32[2]", data::values({262144 * 16, 15})}}},
      {.name = "named sizes",
       .inputs = {{"cache", "q8_0[pages,page,g,d]"},
                  {"x", "f32[n,g,d]"},
                  {"slots", "i32[n]", data::uniform(-1, 9)}},
       .sizes = {{"pages", 3}, {"page", 3}, {"g", 3}, {"d", 96}, {"n", 7}}},
      {"no rows", {{"cache", "f32[1,2,1,2]"}, {"x", "f32[0,1,2]"}, {"slots", "i32[0]"}}},
  };
  const CaseData some_not_finite = data::by_index([](int64_t i) {
    return i % 101 == 7 ? NAN : i % 103 == 9 ? kInfinity : std::sin(double(i)) * double(i % 5);
  });
  bool strided = false;
  for (const auto& [format, width] : {std::pair{"q4_0", 32},
                                      {"e4m3/none/native", 13},
                                      {"e5m2/row/ue8m0/native", 16},
                                      {"q4a/b12/f16", 30},
                                      {"q8s/col/bf16/u32:1", 6}}) {
    all.push_back({.name = format,
                   .inputs = {{"cache", fmt::format("{}[3,2,3,{}]", format, width)},
                              {"x", fmt::format("f32[5,3,{}]", width), some_not_finite},
                              {"slots", "i32[5]", data::values({4, 1, 6, 2, 3})}},
                   .strided = strided});
    strided = !strided;
  }
  return all;
}

void add_cases(Entries& ops) { ops["nn.cache_write"].cases = cases; }

}  // namespace heddle::ops::cache_write
