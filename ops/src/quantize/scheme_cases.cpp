#include "cases.hpp"

namespace heddle::ops::quantize {

/// Arrays are in hexadecimal. With no `x` or no `decoded`, it goes one way only.
struct Vector {
  std::string name;
  std::string format;
  std::string shape;
  std::string x;  ///< f16
  std::vector<std::string> planes;
  std::string decoded;  ///< f32
};

std::vector<Vector> golden_vectors() {
  return {
#include "quantize/scheme_vectors.inc"
  };
}

void scheme_quantize_cases(std::vector<Case>& cases) {
  for (const Vector& vector : golden_vectors()) {
    if (vector.x.empty()) continue;
    cases.push_back({vector.name,
                     {{"x", "f16" + vector.shape, data::hex({vector.x})}},
                     {{"format", vector.format}},
                     {data::hex(vector.planes)}});
  }
  cases.insert(
      cases.end(),
      {
          {"fp8 overflow",
           {{"x", "f32[4]", data::values({448, 464, 465, 1000})}},
           {{"format", "e4m3/none"}},
           {data::hex({"7e7e7e7e"})}},
          {"static scales and zeros",
           {{"x", "f32[4]", data::values({-9, 0.75, NAN, 9})},
            {"scales", "f32[1]", data::values({0.5})},
            {"zeros", "u8[1]", data::values({5})}},
           {{"format", "q4a"}},
           {data::hex({"70f50000", "0000003f", "05"})}},
          {.name = "static scales, computed zeros",
           .inputs = {{"x", "f32[m,k]"}, {"scales", "f32[1,k]", data::uniform(0.001, 0.02)}},
           .attributes = {{"format", "q8a/col/ue4m3/u32:1"}},
           .sizes = {{"m", 5}, {"k", 7}}},
          {"strided bytes", {{"x", "f16[2,5,12]"}}, {{"format", "e4m3/b4x8/native"}}, {}, {}, true},
      });
}

void scheme_dequantize_cases(std::vector<Case>& cases) {
  for (const Vector& vector : golden_vectors()) {
    if (vector.decoded.empty()) continue;
    cases.push_back({.name = vector.name,
                     .inputs = {{"x", vector.format + vector.shape, data::hex(vector.planes)}},
                     .golden = {data::hex({vector.decoded})}});
  }
  cases.insert(cases.end(),
               {
                   {.name = "ue8m0 edges",
                    .inputs = {{"x", "e2m1/b1/ue8m0[4]", data::hex({"22220000", "017ffeff"})}},
                    .golden = {data::values({0x1p-126, 1, 0x1p127, NAN})}},
                   {"strided bytes", {{"x", "q8a/col/f16/native[2,3,24]"}}, {}, {}, {}, true},
               });
}

void add_scheme_cases(Entries& ops) {
  extend(ops["quant.quantize"], scheme_quantize_cases);
  extend(ops["quant.dequantize"], scheme_dequantize_cases);
}

}  // namespace heddle::ops::quantize
