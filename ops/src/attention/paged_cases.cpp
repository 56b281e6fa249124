#include "cases.hpp"

namespace heddle::ops::attention {

using Inputs = std::vector<Case::Input>;

struct Batch {
  std::vector<double> page_table, kv_len, q_start;
};

Inputs with_batch(Inputs inputs, const Batch& batch) {
  const size_t count = batch.kv_len.size();
  inputs.insert(
      inputs.end(),
      {{"page_table",
        fmt::format("i32[{},{}]", count, count == 0 ? 1 : batch.page_table.size() / count),
        data::values(batch.page_table)},
       {"kv_len", fmt::format("i32[{}]", count), data::values(batch.kv_len)},
       {"q_start", fmt::format("i32[{}]", count + 1), data::values(batch.q_start)}});
  return inputs;
}

/// With q = k = 0 a query gets the mean of the values that it sees. Pages hold two tokens.
Inputs paged_level_scores(int queries, const std::vector<double>& v, const Batch& batch) {
  std::vector<double> k;
  for (const double value : v) k.push_back(value * 0);
  const std::string cache = fmt::format("f32[{},2,1,1]", v.size() / 2);
  return with_batch(
      {{"q", fmt::format("f32[{},1,1]", queries), data::values(std::vector(queries, 0.0))},
       {"k", cache, data::values(k)},
       {"v", cache, data::values(v)}},
      batch);
}

/// Values that are NaN in the first page, which is where a bad page's reads go.
CaseData after_a_stale_page(int64_t page_values) {
  return data::by_index(
      [=](int64_t i) { return i < page_values ? NAN : std::sin(double(i * i % 997)); });
}

std::vector<Case> paged_golden_cases() {
  const auto first_values = [](int64_t count, double first, double rest) {
    return data::by_index([=](int64_t i) { return i < count ? first : rest; });
  };
  return {
      // A prefill of 2 after 1 key, no queries, and a decode, between rows of no sequence.
      {"golden",
       paged_level_scores(5, {10, 20, 1, 3, 8, NAN}, {{1, 2, 0, 0, 0, 1}, {3, 2, 4}, {1, 3, 3, 4}}),
       {{"causal", "bottom_right"}},
       {data::values({0, 2, 4, 8.5, 0})}},
      {.name = "bad pages and lengths",
       .inputs = paged_level_scores(
           4, {NAN, NAN, 1, 3},
           {{-1, 1, 2, -2147483648.0, 1, 1, 1, 1}, {4, 4, 1000, -5}, {-7, 1, 2, 3, 99}}),
       .golden = {data::values({2, 0, 2, 0})}},
      {.name = "stale cache slots",
       .inputs = with_batch({{"q", "f16[1,1,16]"},
                             {"k", "f16[1,16,1,16]", first_values(16, 1, NAN)},
                             {"v", "f16[1,16,1,2]", first_values(2, 5, NAN)}},
                            {{0, 12345}, {1}, {0, 1}}),
       .golden = {data::values({5, 5})}},
      // In 32 bits, the first page's offset is 0.
      {.name = "page 262144 at a stride of 16384",
       .inputs = with_batch({{"q", "f32[1,1,1]"},
                             {"k", "f16[2,1024,1,1]"},
                             {"v", "f16[2,1024,1,16]", first_values(16384, 9, 5)}},
                            {{262144, 1}, {1025}, {0, 1}}),
       .golden = {first_values(16, 5, 5)}},
  };
}

std::vector<Case> paged_attention_cases() {
  std::vector<Case> cases = paged_golden_cases();
  const CaseData large = data::uniform(-4, 4);
  const Attributes causal = {{"causal", "bottom_right"}};
  cases.insert(
      cases.end(),
      {
          {"f16 prefill beside decodes",
           with_batch(
               {{"q", "f16[40,4,32]", large},
                {"k", "f16[9,16,2,32]", after_a_stale_page(1024)},
                {"v", "f16[9,16,2,32]", after_a_stale_page(1024)}},
               {{8, 2, 0, 0, 0, 3, 1, -1, 7, 5, 4, 6, 8, 0, 0}, {17, 75, 48}, {0, 1, 38, 39}}),
           causal},
          {"pages of one token, quantised, with a window and sinks",
           with_batch({{"q", "bf16[7,3,32]", large},
                       {"k", "q8_0[9,1,1,32]"},
                       {"v", "q4_0[9,1,1,32]"},
                       {"sinks", "f32[3]"}},
                      {{8, 1, 5, 9, 0, 2, 3, 7, 4, 6, 6, 6}, {6, 4}, {0, 5, 7}}),
           {{"causal", "bottom_right"}, {"window", "4"}, {"softcap", "3"}}},
          {.name = "fp8 pages of 24, strided",
           .inputs = with_batch({{"q", "f32[3,2,8]", large},
                                 {"k", "e4m3/none/native[4,24,2,8]"},
                                 {"v", "bf16[4,24,2,8]"}},
                                {{3, 0, 2, 1, 3, 3}, {61, 25}, {0, 1, 3}}),
           .attributes = {{"causal", "top_left"}, {"batch_invariant", "true"}},
           .strided = true},
          {.name = "named sizes, and starts out of order",
           .inputs = {{"q", "f32[n,h,d]", large},
                      {"k", "f16[pages,page,g,d]"},
                      {"v", "f16[pages,page,g,d]"},
                      {"page_table", "i32[b,p]", data::uniform(-1, 7)},
                      {"kv_len", "i32[b]", data::uniform(5, 22)},
                      {"q_start", "i32[starts]", data::values({2, 9, 4, 6, 1, 2147483647, 10})}},
           .attributes = causal,
           .sizes = {{"n", 12},
                     {"h", 4},
                     {"g", 2},
                     {"d", 6},
                     {"pages", 7},
                     {"page", 5},
                     {"b", 6},
                     {"p", 4},
                     {"starts", 7}}},
          {"the last sequence is longer than its table",
           with_batch(
               {{"q", "f16[20,2,16]", large}, {"k", "f16[3,16,1,16]"}, {"v", "f16[3,16,1,16]"}},
               {{1, 0, 0, 2}, {31, 33}, {0, 1, 20}}),
           causal},
          {"no sequences", paged_level_scores(2, {1, 2}, {{}, {}, {0}})},
          {"no pages", paged_level_scores(1, {}, {{0}, {2}, {0, 1}})},
      });
  for (const auto& [d, e] : {std::pair{40, 24}, {80, 96}, {96, 80}, {256, 256}}) {
    cases.push_back({fmt::format("head size {}, values {}", d, e),
                     with_batch({{"q", fmt::format("f16[2,1,{}]", d), large},
                                 {"k", fmt::format("f16[2,3,1,{}]", d)},
                                 {"v", fmt::format("f16[2,3,1,{}]", e)}},
                                {{1, 0}, {6}, {0, 2}})});
  }
  const Batch two = {{3, 0, 2, 1, 4, -1}, {45, 20}, {1, 4, 5}};
  cases.push_back(
      {"latent keys, with lse and sinks",
       with_batch({{"q", "f16[6,8,48]", large}, {"k", "f16[5,16,1,48]"}, {"sinks", "f32[8]"}}, two),
       {{"values", "32"}, {"causal", "bottom_right"}, {"lse", "true"}}});
  for (const char* mask : {"bool[6,1,48]", "f16[2,48]"}) {
    cases.push_back({fmt::format("slopes, and a mask of {}", mask),
                     with_batch({{"q", "f16[6,2,16]", large},
                                 {"k", "f16[5,16,1,16]"},
                                 {"v", "f16[5,16,1,16]"},
                                 {"slopes", "f32[2]", data::uniform(0, 0.2)},
                                 {"mask", mask}},
                                two),
                     {{"causal", "bottom_right"}}});
  }
  repeat_past_range(cases);
  return cases;
}

void add_paged_cases(Entries& ops) { ops["nn.paged_attention"].cases = paged_attention_cases; }

}  // namespace heddle::ops::attention
