#include <array>
#include <numbers>

#include "cases.hpp"

namespace heddle::ops::recurrent {

using Inputs = std::vector<Case::Input>;

Inputs in_batch(Inputs inputs, const std::vector<double>& slots,
                const std::vector<double>& starts) {
  inputs.push_back({"slots", fmt::format("i32[{}]", slots.size()), data::values(slots)});
  inputs.push_back({"q_start", fmt::format("i32[{}]", starts.size()), data::values(starts)});
  return inputs;
}

/// Small values, but for one.
CaseData but_for(int64_t place, double value) {
  return data::by_index([=](int64_t i) { return i == place ? value : std::sin(double(i)) / 4; });
}

/// `keys` and `values` are [heads,size]. Keys are about 1 long, as a model's are.
Inputs delta_inputs(const std::string& type, const std::string& tokens, std::array<int, 2> keys,
                    std::array<int, 2> values) {
  const double size = 1.7 / std::sqrt(keys[1]);
  const std::string key_type = fmt::format("{}[{},{},{}]", type, tokens, keys[0], keys[1]);
  const std::string by_head = fmt::format("f32[{},{}]", tokens, values[0]);
  return {{"q", key_type},
          {"k", key_type, data::uniform(-size, size)},
          {"v", fmt::format("{}[{},{},{}]", type, tokens, values[0], values[1])},
          {"g", by_head, data::uniform(-0.2, 0)},
          {"beta", by_head, data::uniform(0, 1)},
          {"state", fmt::format("f32[3,{},{},{}]", values[0], keys[1], values[1])}};
}

std::vector<Case> delta_cases() {
  Inputs hard = delta_inputs("f32", "40", {1, 16}, {1, 8});
  hard[1].data = data::uniform(0.24, 0.26);
  hard[3].data = data::by_index([](int64_t token) {
    return token == 3 ? -kInfinity : token == 35 ? -900 : -1e-3;
  });
  hard[4].data = all_of(1);
  Inputs fading = delta_inputs("f32", "70", {1, 16}, {1, 8});
  fading[3].data = data::uniform(-6, -2);
  // A key of the first sequence's token 40, and one value of the second's token 10.
  Inputs spoilt = delta_inputs("f32", "70", {1, 16}, {1, 24});
  spoilt[1].data = but_for(40 * 16 + 3, NAN);
  spoilt[2].data = but_for(60 * 24 + 20, NAN);
  return {
      // From transformers' recurrent form.
      {.name = "golden",
       .inputs = in_batch({{"q", "f32[3,1,2]", data::values({1, 0, 0.5, -1, 2, 1})},
                           {"k", "f32[3,1,2]", data::values({0.5, 0.5, 1, 0, -0.25, 0.75})},
                           {"v", "f32[3,1,2]", data::values({1, 2, 3, -4, 5, 6})},
                           {"g", "f32[3,1]", data::values({-0.5, 0, -2})},
                           {"beta", "f32[3,1]", data::values({1, 0.5, 0.25})},
                           {"state", "f32[1,1,2,2]", data::values({1, 2, 3, 4})}},
                          {0}, {0, 3}),
       .golden = {data::values({0.353553385, 0.921547711, -0.592598855, -2.25603151, 0.714774847,
                                0.234596789}),
                  data::values({-0.0684964508, -0.538667262, 1.14783716, 1.40910447})}},
      {"decoding", in_batch(delta_inputs("f16", "2", {1, 128}, {2, 32}), {2, 0}, {0, 1, 2})},
      {"a prefill beside a decode, between rows of no sequence",
       in_batch(delta_inputs("f32", "n", {2, 32}, {2, 24}), {1, 1, 2}, {1, 71, 71, 72}),
       {{"scale", "0.5"}},
       {},
       {{"n", 74}}},
      {"bf16", in_batch(delta_inputs("bf16", "45", {1, 32}, {2, 16}), {0}, {0, 45})},
      {"odd sizes, and bad slots and starts",
       in_batch(delta_inputs("f32", "12", {1, 5}, {3, 7}), {-1, 1, 3, 1, 0}, {-4, 3, 5, 2, 9, 99}),
       {},
       {},
       {},
       true},
      {"keys that are alike, and gates that forget all", in_batch(hard, {2}, {0, 40})},
      {"decays that pass through every exponent", in_batch(fading, {0}, {0, 70})},
      {"NaN spoils no earlier token", in_batch(spoilt, {0, 1}, {0, 50, 70})},
  };
}

Inputs scan_inputs(const std::string& type, const std::string& tokens, std::array<int, 2> keys,
                   std::array<int, 2> values) {
  const std::string key_type = fmt::format("{}[{},{},{}]", type, tokens, keys[0], keys[1]);
  return {{"x", fmt::format("{}[{},{},{}]", type, tokens, values[0], values[1])},
          {"dt", fmt::format("f32[{},{}]", tokens, values[0]), data::uniform(0, 0.3)},
          {"a", fmt::format("f32[{}]", values[0]), data::uniform(-2, 0)},
          {"b", key_type},
          {"c", key_type},
          {"d", fmt::format("f32[{}]", values[0])},
          {"state", fmt::format("f32[3,{},{},{}]", values[0], values[1], keys[1])}};
}

std::vector<Case> scan_cases() {
  Inputs any_batch = in_batch(scan_inputs("f32", "40", {1, 16}, {1, 8}), {2, 0}, {0, 35, 40});
  any_batch[7].type = "i32[b]";
  any_batch[8].type = "i32[b1]";
  Inputs spoilt = scan_inputs("f32", "45", {1, 16}, {1, 8});
  spoilt[0].data = but_for(20 * 8 + 5, kInfinity);
  return {
      // The decays are 1/2 and 1/4, so the state goes from (8, 16) to (7, 8), and to (1.75, 12).
      {.name = "golden",
       .inputs = in_batch({{"x", "f32[2,1,1]", data::values({3, 5})},
                           {"dt", "f32[2,1]", data::values({1, 2})},
                           {"a", "f32[1]", data::values({-std::numbers::ln2})},
                           {"b", "f32[2,1,2]", data::values({1, 0, 0, 1})},
                           {"c", "f32[2,1,2]", data::values({1, 1, 4, -1})},
                           {"state", "f32[1,1,1,2]", data::values({8, 16})}},
                          {0}, {0, 2}),
       .golden = {data::values({15, -5}), data::values({1.75, 12})}},
      {"decoding", in_batch(scan_inputs("f16", "2", {1, 128}, {2, 16}), {2, 0}, {0, 1, 2})},
      {"a prefill beside a decode",
       in_batch(scan_inputs("f32", "n", {2, 16}, {4, 9}), {1, 2}, {0, 70, 71}),
       {},
       {},
       {{"n", 72}},
       true},
      {"infinity spoils no earlier token", in_batch(spoilt, {0}, {0, 45})},
      {"a batch of any size", any_batch, {}, {}, {{"b", 2}, {"b1", 3}}},
      {"fast",
       in_batch(scan_inputs("f32", "45", {1, 32}, {2, 16}), {-1}, {0, 45}),
       {{"precision", "fast"}}},
  };
}

std::vector<Case> conv_cases() {
  return {
      {.name = "golden",
       .inputs = in_batch({{"x", "f32[4,1]", data::values({5, 6, 7, 8})},
                           {"w", "f32[1,3]", data::values({100, 10, 1})},
                           {"state", "f32[2,1,2]", data::values({1, 2, 3, 4})}},
                          {1, 0}, {0, 3, 4}),
       .golden = {data::values({345, 456, 567, 128}), data::values({2, 8, 6, 7})}},
      {"a prefill beside short ones",
       in_batch({{"x", "f16[n,24]"},
                 {"w", "f16[24,1,4]"},
                 {"bias", "f32[24]"},
                 {"state", "f16[4,24,3]"}},
                {3, 0, 0, 1}, {1, 70, 72, 72, 73}),
       {{"activation", "silu"}},
       {},
       {{"n", 75}}},
      {"bad slots and starts",
       in_batch({{"x", "f32[12,c]"}, {"w", "f32[c,2]"}, {"state", "f32[3,c,1]"}}, {-1, 1, 3, 1, 0},
                {-4, 3, 5, 2, 9, 99}),
       {},
       {},
       {{"c", 5}},
       true},
  };
}

void add_cases(Entries& ops) {
  ops["nn.gated_delta_rule"].cases = delta_cases;
  ops["nn.selective_scan"].cases = scan_cases;
  ops["nn.causal_conv1d"].cases = conv_cases;
}

}  // namespace heddle::ops::recurrent
