#include "nn/linear_cases.hpp"

namespace heddle::detail::inline ops {

std::vector<Case> linear_pair_cases() {
  return {
      {"golden",
       {{"x", "f32[1,2]", data::values({1, 2})},
        {"w", "f32[2,2]", data::values({1, 1, -2, -1})},
        {"w2", "f32[1,2]", data::values({0.5, 3})},
        {"bias2", "f32[1]", data::values({-0.5})}},
       {{"activation", "relu"}},
       {data::values({3, 0}), data::values({6})}},
      {"named sizes, one of them 0",
       {{"x", "f16[m,64]"}, {"w", "f16[n,64]"}, {"w2", "q4_0[p,64]"}, {"bias2", "f32[p]"}},
       {{"dtype", "f32"}},
       {},
       {{"m", 2}, {"n", 0}, {"p", 37}}},
      {"int8 activations, strided",
       {{"x", "q8s/row[10,32]"}, {"w", "q8s/row[21,32]"}, {"w2", "q4s/row/f16[9,32]"}},
       {},
       {},
       {},
       true},
  };
}

std::vector<Case> linear_triple_cases() {
  return {
      {"golden",
       {{"x", "f32[2,1]", data::values({2, -3})},
        {"w", "f32[2,1]", data::values({1, 10})},
        {"w2", "f32[1,1]", data::values({0.5})},
        {"w3", "f32[1,1]", data::values({-4})},
        {"bias3", "f32[1]", data::values({100})}},
       {},
       {data::values({2, 20, -3, -30}), data::values({1, -1.5}), data::values({92, 112})}},
      {"three formats",
       {{"x", "f16[2,9,96]"},
        {"w", "q4_0[70,96]"},
        {"w2", "q8_0[16,96]"},
        {"w3", "q4a/b32/f16[19,96]"},
        {"bias", "f16[70]"}}},
  };
}

std::vector<Case> gated_linear_cases() {
  return {
      {"golden",
       {{"x", "f32[1,2]", data::values({1, 2})},
        {"gate", "f32[3,2]", data::values({1, 1, -2, -1, 0.5, 3})},
        {"up", "f32[3,2]", data::values({-1, 0, 5, 5, 2, 1})},
        {"gate_bias", "f32[3]", data::values({1, 1, -0.5})},
        {"up_bias", "f32[3]", data::values({-1, 0, 1})}},
       {{"activation", "relu"}},
       {data::values({-8, 0, 30})}},
      {"two formats, named rows",
       {{"x", "f16[m,160]"}, {"gate", "q4_0[70,160]"}, {"up", "q8s/row[70,160]"}},
       {{"activation", "silu"}},
       {},
       {{"m", 19}}},
      {"plain weights, strided and batch invariant",
       {{"x", "f16[2,72]"}, {"gate", "f16[33,72]"}, {"up", "f16[33,72]"}, {"up_bias", "bf16[33]"}},
       {{"activation", "gelu_tanh"}, {"batch_invariant", "true"}},
       {},
       {},
       true},
      {"int8 activations",
       {{"x", "q8s/row[10,32]"}, {"gate", "q8s/row[21,32]"}, {"up", "q4s[21,32]"}}},
      {"int8 activations that one weight cannot use",
       {{"x", "q8s/row[1,32]"}, {"gate", "q8s/row[5,32]"}, {"up", "q8_0[5,32]"}}},
  };
}

std::vector<Case> expert_linear_cases() {
  // Expert 2 takes several tiles of rows, expert 1 none, and there are bad ids on both sides.
  const CaseData skewed = data::by_index([](int64_t i) {
    return i % 7 == 3 ? double(i % 4 * 3 - 3) : i % 11 == 5 ? 4.0 : 2.0;
  });
  return {
      {"golden",
       {{"x", "f32[2,2]", data::values({1, 2, 3, 4})},
        {"w", "f32[2,2,2]", data::values({1, 0, 0, 1, 1, 1, 2, -1})},
        {"ids", "i32[2,3]", data::values({1, 0, 2, -2147483648.0, 1, 1})},
        {"bias", "f32[2,2]", data::values({10, 20, 30, 40})}},
       {},
       {data::values({33, 40, 11, 22, 0, 0, 0, 0, 37, 42, 37, 42})}},
      {"one token",
       {{"x", "f32[1,96]"}, {"w", "q4_0[4,35,96]"}, {"ids", "i32[1,3]", data::values({3, -1, 0})}}},
      {"named tokens, most to one expert",
       {{"x", "f16[n,64]"},
        {"w", "q8_0[5,20,64]"},
        {"ids", "i32[n,2]", skewed},
        {"bias", "f16[5,20]"}},
       {},
       {},
       {{"n", 41}}},
      {"a row for each slot, strided and batch invariant",
       {{"x", "f16[5,2,40]"}, {"w", "f16[3,17,40]"}, {"ids", "i32[5,2]", data::uniform(-1, 3)}},
       {{"batch_invariant", "true"}},
       {},
       {},
       true},
      {"int8 activations",
       {{"x", "q8s/row[6,32]"},
        {"w", "q4s/row/f16[2,9,32]"},
        {"ids", "i32[6,1]", data::values({1, 0, 1, 1, 2, 0})}}},
      {"no experts",
       {{"x", "f32[1,4]"}, {"w", "f32[0,3,4]"}, {"ids", "i32[1,2]", data::values({0, -1})}}},
  };
}

}  // namespace heddle::detail::inline ops
