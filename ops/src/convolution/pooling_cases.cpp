#include "cases.hpp"

namespace heddle::ops::convolution {

std::vector<Case> pooling_cases(std::vector<double> golden) {
  return {
      {"golden",
       {{"x", "f32[1,1,3,4]", data::values({1, -2, 3, 4, 5, -6, 7, -8, 9, 10, 11, -12})}},
       {{"kernel", "3"}, {"stride", "2"}, {"pad", "1"}, {"ceil_mode", "true"}},
       {data::values(std::move(golden))}},
      {"windows side by side", {{"x", "f16[2,5,6,8]"}}, {{"kernel", "2"}}, {}, {}, true},
      {"named, dilated and padded by side",
       {{"x", "f32[b,2,h,w]"}},
       {{"kernel", "2x3"},
        {"stride", "1x2"},
        {"dilation", "2x1"},
        {"pad", "0x1x2x0"},
        {"ceil_mode", "true"}},
       {},
       {{"b", 2}, {"h", 7}, {"w", 9}}},
  };
}

// The golden values are PyTorch's.
void add_pooling_cases(Entries& ops) {
  ops["nn.max_pool2d"].cases = [] { return pooling_cases({5, 7, 4, 10, 11, -8}); };
  ops["nn.avg_pool2d"].cases = [] {
    std::vector<Case> all = pooling_cases({-0.5, -0.333333333, -2, 4.5, 0.333333333, -10});
    Case& counted = all.emplace_back(Case(all[0]));
    counted.name += ", with the padding counted";
    counted.attributes.set("count_include_pad", "true");
    counted.golden = {
        data::values({-0.222222222, -0.222222222, -0.666666667, 2, 0.222222222, -3.33333333})};
    return all;
  };
}

}  // namespace heddle::ops::convolution
