#include "cases.hpp"

namespace heddle::ops::linear {

std::vector<Case> cases() {
  std::vector<Case> all = {
      {"golden",
       {{"x", "f32[1,2]", data::values({1, 2})},
        {"w", "f32[3,2]", data::values({1, 1, -2, -1, 0.5, 3})},
        {"bias", "f32[3]", data::values({1, 1, -0.5})},
        {"residual", "f32[1,3]", data::values({10, 20, 30})}},
       {{"activation", "relu"}},
       {data::values({14, 20, 36})}},
      {"one vector", {{"x", "f16[96]"}, {"w", "q4_0[35,96]"}, {"bias", "f16[35]"}}},
      {"leading axes",
       {{"x", "f32[2,3,5,64]"}, {"w", "q8_0[20,64]"}, {"residual", "bf16[5,20]"}},
       {{"activation", "silu"}}},
      {"named rows", {{"x", "f32[m<=40,128]"}, {"w", "q4_0[24,128]"}}, {}, {}, {{"m", 3}}},
      {.name = "named depth",
       .inputs = {{"x", "f32[m,k]"}, {"w", "q4_0[n,k]"}, {"bias", "f32[n]"}},
       .sizes = {{"m", 2}, {"k", 160}, {"n", 19}}},
      {.name = "strided",
       .inputs = {{"x", "f32[5,64]"},
                  {"w", "q4_0[17,64]"},
                  {"bias", "f16[17]"},
                  {"residual", "f32[5,17]"}},
       .attributes = {{"dtype", "f16"}},
       .strided = true},
      {"batch invariant",
       {{"x", "f32[2,72]"}, {"w", "bf16[10,72]"}},
       {{"batch_invariant", "true"}}},
      {"a long row", {{"x", "f32[1,2112]"}, {"w", "q4_0[9,2112]"}}, {{"precision", "fast"}}},
      {"f16 by q4_0", {{"x", "f16[19,384]"}, {"w", "q4_0[70,384]"}, {"bias", "f16[70]"}}},
      {"one f16 row, past two rounds of a warp", {{"x", "f16[1,2112]"}, {"w", "q4_0[11,2112]"}}},
      {"one f16 row by a scheme", {{"x", "f16[1,515]"}, {"w", "q8s/b16/f16[7,515]"}}},
      {"f16 by q8_0, a short last step", {{"x", "f16[5,160]"}, {"w", "q8_0[33,160]"}}},
      {.name = "f16 by a scheme, a long sum",
       .inputs = {{"x", "f16[m<=16,2048]"},
                  {"w", "q4s/b128/f16[20,2048]"},
                  {"residual", "f16[20]"}},
       .attributes = {{"activation", "relu"}},
       .sizes = {{"m", 10}}},
      {"f16 by two bits", {{"x", "f16[3,128]"}, {"w", "q2f/b16/f16[17,128]"}}},
      {"bf16 by a scheme", {{"x", "bf16[9,136]"}, {"w", "q8s/row[18,136]"}}},
      {"int8 activations",
       {{"x", "q8s/row[10,64]"}, {"w", "q4s/row/f16[21,64]"}, {"bias", "f32[21]"}}},
      {"fp8 activations, a long sum",
       {{"x", "e4m3/row[3,2052]"}, {"w", "e4m3/row/native[21,2052]"}, {"bias", "f32[21]"}},
       {{"precision", "fast"}}},
      {"fp8 with scales along K",
       {{"x", "e4m3/b128/native[19,320]"}, {"w", "e4m3/b128x128/native[130,320]"}},
       {{"precision", "fast"}}},
      {"int8 with scales along K",
       {{"x", "q8_0[9,160]"}, {"w", "q4_0[21,160]"}, {"bias", "f32[21]"}}},
      {"f32 rounded to 16 bits",
       {{"x", "f32[37,256]"}, {"w", "f16[24,256]"}},
       {{"precision", "fast"}}},
      {"repacked, with offsets", {{"x", "bf16[11,512]"}, {"w", "q4_k/tiled[37,512]"}}},
      {"repacked, a short last unit", {{"x", "f16[70,160]"}, {"w", "mxfp4/tiled[20,160]"}}},
      {"repacked, by f32", {{"x", "f32[3,384]"}, {"w", "q8s/b64/tiled[17,384]"}}},
      {"f16 by affine codes", {{"x", "f16[9,136]"}, {"w", "q4a/b32/f16[18,136]"}}},
      {"fp8 in tiles of scales", {{"x", "bf16[2,75]"}, {"w", "e4m3/b16x32/native[21,75]"}}},
      {"an empty sum", {{"x", "f32[2,0]"}, {"w", "q8s/row[3,0]"}, {"bias", "f32[3]"}}},
  };
  // With one term in each sum the bound is tight, and the inputs run from tiny to saturating.
  const CaseData sweep = data::by_index(
      [](int64_t i) { return (i % 2 == 0 ? 1 : -1) * std::exp2(double(i) / 4 - 7); });
  for (const std::string activation : {"relu", "gelu", "gelu_tanh", "silu"}) {
    all.push_back({activation,
                   {{"x", "f32[1,1]", data::values({0.5})}, {"w", "f32[64,1]", sweep}},
                   {{"activation", activation}}});
  }
  // Few rows and many take turns, and the schemes' rows end in a short block and a short word.
  int turn = 0;
  for (const std::string format : {"q4_0", "q8_0", "q8s/row", "q8f/b16/f16", "q4s/b32/f16",
                                   "q4f/b12", "q2s/b64", "q2f", "f16"}) {
    const int depth = format.ends_with("_0") ? 224 : turn % 3 == 0 ? 101 : 168;
    all.push_back({format,
                   {{"x", fmt::format("f32[{},{}]", turn++ % 2 == 0 ? 21 : 3, depth)},
                    {"w", fmt::format("{}[43,{}]", format, depth)}}});
  }
  for (const auto& [x, w] :
       std::vector<std::pair<std::string, std::string>>{{"f32[1,512]", "q4_k[9,512]"},
                                                        {"f16[10,256]", "q6_k[11,256]"},
                                                        {"f32[1,256]", "iq4_xs[5,256]"},
                                                        {"f16[2,160]", "mxfp4[7,160]"},
                                                        {"f32[1,512]", "iq1_m[5,512]"},
                                                        {"f16[18,256]", "iq2_xxs[9,256]"},
                                                        {"f32[2,256]", "iq3_s[5,256]"},
                                                        {"f32[1,256]", "tq1_0[6,256]"},
                                                        {"f16[3,192]", "nvfp4[7,192]"},
                                                        {"f32[1,256]", "q1_0[7,256]"},
                                                        {"f16[2,80]", "nvfp4_scaled[7,80]"},
                                                        {"f32[2,96]", "mlx3/b32/bf16[5,96]"},
                                                        {"f16[17,128]", "nf4/b64[9,128]"},
                                                        {"f32[1,100]", "mlc_q3[9,100]"},
                                                        {"f16[2,64]", "awq/b32[24,64]"},
                                                        {"f32[1,40]", "gptq4/b16/g_idx[13,40]"}}) {
    all.push_back({w.substr(0, w.find('[')), {{"x", x}, {"w", w}}});
  }
  repeat_past_range(all);
  repeat_at(all, "named rows", {{"m", 4}});
  repeat_at(all, "named depth", {{"m", 4}, {"k", 256}, {"n", 64}});
  repeat_with_outliers(all, {"f16 by q4_0", "one f16 row, past two rounds of a warp",
                             "bf16 by a scheme", "f16 by affine codes", "a long row"});
  return all;
}

std::vector<Case> linear_pair_cases() {
  std::vector<Case> all = {
      {"golden",
       {{"x", "f32[1,2]", data::values({1, 2})},
        {"w", "f32[2,2]", data::values({1, 1, -2, -1})},
        {"w2", "f32[1,2]", data::values({0.5, 3})},
        {"bias2", "f32[1]", data::values({-0.5})}},
       {{"activation", "relu"}},
       {data::values({3, 0}), data::values({6})}},
      {.name = "named sizes, one of them 0",
       .inputs =
           {{"x", "f16[m,64]"}, {"w", "f16[n,64]"}, {"w2", "q4_0[p,64]"}, {"bias2", "f32[p]"}},
       .attributes = {{"dtype", "f32"}},
       .sizes = {{"m", 2}, {"n", 0}, {"p", 37}}},
      {.name = "int8 activations, strided",
       .inputs = {{"x", "q8s/row[10,32]"}, {"w", "q8s/row[21,32]"}, {"w2", "q4s/row/f16[9,32]"}},
       .strided = true},
  };
  repeat_at(all, "named sizes, one of them 0", {{"m", 4}, {"n", 1}, {"p", 64}});
  return all;
}

std::vector<Case> linear_triple_cases() {
  return {
      {.name = "golden",
       .inputs = {{"x", "f32[2,1]", data::values({2, -3})},
                  {"w", "f32[2,1]", data::values({1, 10})},
                  {"w2", "f32[1,1]", data::values({0.5})},
                  {"w3", "f32[1,1]", data::values({-4})},
                  {"bias3", "f32[1]", data::values({100})}},
       .golden = {data::values({2, 20, -3, -30}), data::values({1, -1.5}),
                  data::values({92, 112})}},
      {"three formats",
       {{"x", "f16[2,9,96]"},
        {"w", "q4_0[70,96]"},
        {"w2", "q8_0[16,96]"},
        {"w3", "q4a/b32/f16[19,96]"},
        {"bias", "f16[70]"}}},
  };
}

std::vector<Case> gated_linear_cases() {
  std::vector<Case> all = {
      {"golden",
       {{"x", "f32[1,2]", data::values({1, 2})},
        {"gate", "f32[3,2]", data::values({1, 1, -2, -1, 0.5, 3})},
        {"up", "f32[3,2]", data::values({-1, 0, 5, 5, 2, 1})},
        {"gate_bias", "f32[3]", data::values({1, 1, -0.5})},
        {"up_bias", "f32[3]", data::values({-1, 0, 1})}},
       {{"activation", "relu"}},
       {data::values({-8, 0, 30})}},
      {.name = "two formats, named rows",
       .inputs = {{"x", "f16[m,160]"}, {"gate", "q4_0[70,160]"}, {"up", "q8s/row[70,160]"}},
       .attributes = {{"activation", "silu"}},
       .sizes = {{"m", 19}}},
      {.name = "plain weights, strided and batch invariant",
       .inputs = {{"x", "f16[2,72]"},
                  {"gate", "f16[33,72]"},
                  {"up", "f16[33,72]"},
                  {"up_bias", "bf16[33]"}},
       .attributes = {{"activation", "gelu_tanh"}, {"batch_invariant", "true"}},
       .strided = true},
      {"int8 activations",
       {{"x", "q8s/row[10,32]"}, {"gate", "q8s/row[21,32]"}, {"up", "q4s[21,32]"}}},
      {"int8 activations that one weight cannot use",
       {{"x", "q8s/row[1,32]"}, {"gate", "q8s/row[5,32]"}, {"up", "q8_0[5,32]"}}},
  };
  repeat_at(all, "two formats, named rows", {{"m", 64}});
  repeat_with_outliers(all, {"two formats, named rows"});
  return all;
}

void add_cases(Entries& ops) {
  ops["nn.linear"].cases = cases;
  ops["nn.linear_pair"].cases = linear_pair_cases;
  ops["nn.linear_triple"].cases = linear_triple_cases;
  ops["nn.gated_linear"].cases = gated_linear_cases;
}

}  // namespace heddle::ops::linear
