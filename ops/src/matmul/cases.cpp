#include "cases.hpp"

namespace heddle::ops::matmul {

std::vector<Case> cases() {
  const Attributes transposed = {{"transpose_b", "true"}};
  const auto ones_in_blocks = [](int64_t rows) {
    std::string codes;
    std::string scales;
    for (int64_t block = 0; block < rows * 3; ++block) {
      codes += "01010101010101010101010101010101";
      scales += "0000803f";
    }
    return data::hex({codes, scales});
  };
  const CaseData one_large_column =
      data::by_index([](int64_t i) { return i % 512 == 0 ? 50 : std::sin(double(i * i)); });
  std::vector<Case> all = {
      {.name = "golden",
       .inputs = {{"a", "f32[2,3]", data::values({1, 2, 3, 4, 5, 6})},
                  {"b", "f32[3,2]", data::values({7, 8, 9, 10, 11, 12})}},
       .golden = {data::values({58, 64, 139, 154})}},
      {"sums are not kept in f16",
       {{"a", "f16[1,32]", all_of(64)}, {"b", "f16[32,1]", all_of(64)}},
       {{"dtype", "f32"}},
       {all_of(131072)}},
      {.name = "f32 is not narrowed",
       .inputs = {{"a", "f32[64,64]", all_of(1024.5)},
                  {"b", "f32[64,64]",
                   data::by_index([](int64_t i) { return i % 65 == 0 ? 1 : 0; })}},
       .golden = {all_of(1024.5)}},
      {"K fits the block, not the tile: 1 row",
       {{"a", "f32[1,48]", all_of(1)}, {"b", "q8s/b16[64,48]", ones_in_blocks(64)}},
       transposed,
       {all_of(48)}},
      {"K fits the block, not the tile: 64 rows",
       {{"a", "f32[64,48]", all_of(1)}, {"b", "q8s/b16[64,48]", ones_in_blocks(64)}},
       transposed,
       {all_of(48)}},
      {"an empty sum", {{"a", "f32[2,0]"}, {"b", "f32[0,3]"}}, {}, {all_of(0)}},
      {"an empty output", {{"a", "f32[0,4]"}, {"b", "f32[4,3]"}}},
      {"odd sizes", {{"a", "f32[37,53]"}, {"b", "f32[53,41]"}}},
      {"odd sizes in f16", {{"a", "f16[5,131]"}, {"b", "f16[67,131]"}}, transposed},
      {"bf16 by f16", {{"a", "bf16[19,40]"}, {"b", "f16[40,72]"}}},
      {"broadcast batches", {{"a", "f32[2,1,3,16]"}, {"b", "f32[3,16,5]"}}},
      {"a named batch of one", {{"a", "f32[3,2,8]"}, {"b", "f32[c,8,4]"}}, {}, {}, {{"c", 1}}},
      {.name = "two named batches",
       .inputs = {{"a", "f32[c<=1,2,4]"}, {"b", "f32[d<=4,4,3]"}},
       .sizes = {{"c", 1}, {"d", 3}}},
      {.name = "named sizes",
       .inputs = {{"a", "f32[m,k]"}, {"b", "f32[k,n]"}},
       .sizes = {{"m", 18}, {"k", 21}, {"n", 35}}},
      {"strided", {{"a", "f16[2,9,24]"}, {"b", "f32[2,24,20]"}}, {}, {}, {}, true},
      {"i8 by u8",
       {{"a", "i8[17,70]", data::uniform(-128, 127)}, {"b", "u8[70,33]", data::uniform(0, 255)}}},
      {"i8 past 2^24",
       {{"a", "i8[2,2048]", data::uniform(120, 127)},
        {"b", "i8[3,2048]", data::uniform(-128, -120)}},
       transposed},
      {"q4_0 along N", {{"a", "f32[3,19]"}, {"b", "q4_0[19,96]"}}},
      {"a scheme along N", {{"a", "f32[12,19]"}, {"b", "q4s/b16/f16[19,50]"}}},
      {"a scheme packed along K", {{"a", "f16[9,43]"}, {"b", "q4a/b16x1/f16/u32:1[43,24]"}}},
      {"e2m1 along K", {{"a", "f32[3,80]"}, {"b", "e2m1/b16/ue4m3/packed:0[11,80]"}}, transposed},
      {"both quantised", {{"a", "q8s/row[10,64]"}, {"b", "q8_0[9,64]"}}, transposed},
      {"infinities stay in their column",
       {{"a", "f32[2,5]", data::uniform(1, 2)},
        {"b", "f32[5,3]", data::by_index([](int64_t i) { return i == 12 ? kInfinity : 1; })}}},
      {"f16 in whole chunks", {{"a", "f16[70,328]"}, {"b", "f16[328,88]"}}},
      {"bf16 in whole chunks", {{"a", "bf16[2,33,200]"}, {"b", "bf16[2,70,200]"}}, transposed},
      {"a long f16 sum", {{"a", "f16[17,2120]"}, {"b", "f16[24,2120]"}}, transposed},
      {"tf32", {{"a", "f32[20,100]"}, {"b", "f32[100,36]"}}, {{"precision", "fast"}}},
      {"i8 in whole chunks",
       {{"a", "i8[40,400]", data::uniform(-128, 127)},
        {"b", "i8[400,80]", data::uniform(-128, 127)}}},
      {"u8 by i8",
       {{"a", "u8[9,144]", data::uniform(0, 255)}, {"b", "i8[20,144]", data::uniform(-128, 127)}},
       transposed},
      {"f16 by q4_0 along N", {{"a", "f16[18,40]"}, {"b", "q4_0[40,96]"}}},
      {"int8 codes by int8 codes", {{"a", "q8s/row[2,18,70]"}, {"b", "q8f/col/native[70,20]"}}},
      {"fp8 codes by fp8 codes",
       {{"a", "e4m3/row/native[17,40]"}, {"b", "e5m2/none/native[19,40]"}},
       transposed},
      {"fp8 on its own units",
       {{"a", "e4m3/row/native[2,70,400]"}, {"b", "e5m2/row/f16[75,400]"}},
       {{"transpose_b", "true"}, {"precision", "fast"}}},
      {.name = "fp8 on its own units, in rows that start anywhere",
       .inputs = {{"a", "e5m2/none/native[9,k]"}, {"b", "e4m3[20,k]"}},
       .attributes = {{"transpose_b", "true"}, {"precision", "fast"}},
       .sizes = {{"k", 75}},
       .strided = true},
      {"fp8 with an outlier that the cards' units align to",
       {{"a", "e4m3[64,512]", one_large_column}, {"b", "e4m3[64,512]", one_large_column}},
       {{"transpose_b", "true"}, {"precision", "fast"}}},
      {"large tiles",
       {{"a", "f16[512,24]"}, {"b", "f16[260,24]"}},
       {{"transpose_b", "true"}, {"dtype", "f32"}}},
      {"q5_k along N", {{"a", "f32[2,7]"}, {"b", "q5_k[7,256]"}}},
      {"awq along N", {{"a", "f16[10,12]"}, {"b", "awq/b16[12,48]"}}},
  };
  repeat_at(all, "named sizes", {{"m", 67}, {"k", 64}, {"n", 32}});
  repeat_at(all, "a named batch of one", {{"c", 3}});
  repeat_with_outliers(all, {"a long f16 sum", "tf32", "fp8 on its own units"});
  return all;
}

void add_cases(Entries& ops) { ops["linalg.matmul"].cases = cases; }

}  // namespace heddle::ops::matmul
