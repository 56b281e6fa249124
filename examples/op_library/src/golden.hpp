// Made by golden.py, with the gguf package and ONNX's reference evaluator. Do not edit.
#pragma once

#include "heddle/registry/op.hpp"

// clang-format off
namespace example::golden {

inline heddle::CaseData input(int64_t first) {
  return heddle::data::by_index([first](int64_t index) {
    const int64_t i = first + index;
    return double((7 * i * i + 31 * i) % 103 - 51) / 64;
  });
}

inline heddle::CaseData ternary() {
  return heddle::data::hex({
      "10592a89595085216a845665194165a6009a594164599512a94852056562a86548"
      "52056562a86504964a62961461089aa19599065019a94066569019566504aa603a"
      "569019566504aa92144199582a99812552582585584266a82566411486aa105966"
      "411486aa10599564069599016a64059066564aa62049149689a19610592a89603a"
      "89a19610592a89595085216a845665194165a6009a594164599512a94852056595"
      "12a94852056562a86504964a62961461089aa19599065019a9406656901956603a"});
}

inline heddle::CaseData squared_relu() {
  return heddle::data::values({
      0, 0, 0.371337891, 0.0009765625, 0, 0, 0, 0, 0.177978516, 0, 0.25, 0.00390625, 0, 0,
      0.00390625, 0.25});
}

inline heddle::CaseData router() {
  return heddle::data::values({
      0.9999867, 1.32571924e-05, 4.26192177e-08, 5.74126665e-09, 0.999999957, 3.76301958e-08});
}

inline heddle::CaseData alibi_attention() {
  return heddle::data::values({
      0.359375, -0.40625, 0.65625, 0.328125, 0.299880691, -0.0955574977, 0.65625, 0.0174324977,
      0.310167864, -0.0891585931, 0.0884423547, 0.251516831, 0.78125, -0.578125, -0.109375,
      0.578125, 0.402855604, -0.591173083, 0.242923231, 0.623793289, -0.109321825, -0.513057337,
      0.343701184, 0.229146614});
}

}  // namespace example::golden
