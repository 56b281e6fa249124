#include "cases.hpp"

namespace heddle::ops::assemble {

std::vector<Case> cases() {
  return {
      {"golden",
       {{"codes", "u32[1,1]", data::values({0x54321})},
        {"scales", "f16[1,2]", data::values({1, 0.5})},
        {"zeros", "u8[1,2]", data::values({3, 7})}},
       {{"format", "q4a/b4/f16"}, {"length", "5"}},
       {data::hex({"21430500", "003c0038", "0307"})}},
      {.name = "fp8 with tiles of scales",
       .inputs = {{"codes", "e4m3/none/native[5,9]"}, {"scales", "f32[2,3]"}},
       .attributes = {{"format", "e4m3/b4x4/native"}},
       .strided = true},
      {.name = "named",
       .inputs = {{"codes", "u8[m,k]"}, {"scales", "u8[1]"}},
       .attributes = {{"format", "e2m1/ue8m0/packed:1"}},
       .sizes = {{"m", 3}, {"k", 7}}},
      {"GGUF blocks", {{"codes", "u8[2,36]"}}, {{"format", "q4_0"}}},
  };
}

void add_cases(Entries& ops) { ops["quant.assemble"].cases = cases; }

}  // namespace heddle::ops::assemble
