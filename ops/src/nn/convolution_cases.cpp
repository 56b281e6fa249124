// Convolution as its definition reads, and the cases that it judges.
#include "builtin.hpp"
#include "nn/convolution.hpp"

namespace heddle::detail {

std::vector<Expected> convolution_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  ConvolutionOptions options(call);
  Shape from = call.input("x").shape;
  Shape to = call.outputs[0].shape;
  if (from.size() == 3) {  // An image of one row.
    for (Shape* shape : {&from, &to}) shape->insert(shape->begin() + 2, 1);
    for (auto* numbers : {&options.kernel, &options.stride, &options.dilation})
      numbers->insert(numbers->begin(), 1);
    options.pad.insert(options.pad.begin(), 0);
  }
  const std::vector<double> x = inputs.at("x").values();
  const std::vector<double> w = inputs.at("w").values();
  const std::vector<double> bias =
      call.has("bias") ? inputs.at("bias").values() : std::vector<double>();
  const int64_t channels = from[1].size / options.groups;
  const int64_t taps = options.kernel[0] * options.kernel[1];
  std::vector<double> patch(channels * taps);
  Expected expected;
  for (int64_t i = 0; i < call.outputs[0].count(); ++i) {
    const int64_t output = i / to[3].size / to[2].size % to[1].size;
    const int64_t image = i / to[3].size / to[2].size / to[1].size;
    const int64_t first_channel =
        image * from[1].size + output / (to[1].size / options.groups) * channels;
    for (int64_t k = 0; k < channels * taps; ++k) {
      const int64_t row = i / to[3].size % to[2].size * options.stride[0] +
                          k % taps / options.kernel[1] * options.dilation[0] - options.pad[0];
      const int64_t col = i % to[3].size * options.stride[1] +
                          k % options.kernel[1] * options.dilation[1] - options.pad[1];
      const bool inside = row >= 0 && row < from[2].size && col >= 0 && col < from[3].size;
      patch[k] =
          inside ? x[((first_channel + k / taps) * from[2].size + row) * from[3].size + col] : 0;
    }
    const Estimate sum = dot(patch, std::span(w).subspan(output * patch.size(), patch.size()),
                             call.input("x").element.scalar(), call.precision());
    expected.values.push_back(bias.empty() ? sum : sum + bias[output]);
  }
  return {expected};
}

std::vector<Case> conv1d_cases() {
  return {
      {"golden",
       {{"x", "f32[1,1,5]", data::values({1, 2, 3, 4, 5})},
        {"w", "f32[1,1,3]", data::values({1, 10, 100})},
        {"bias", "f32[1]", data::values({0.5})}},
       {{"stride", "2"}, {"pad", "1"}},
       {data::values({210.5, 432.5, 54.5})}},
      {"q8_0, dilated",
       {{"x", "f16[2,32,20]"}, {"w", "q8_0[12,96]"}},
       {{"kernel", "3"}, {"dilation", "2"}, {"pad", "2"}}},
      {"fp8 codes by fp8 codes",
       {{"x", "e4m3[1,4,9]"}, {"w", "e5m2/native[5,4,3]"}},
       {{"pad", "1"}}},
      {"scales that change within a patch",
       {{"x", "q8s/col[1,2,7]"}, {"w", "q8s/row[3,6]"}},
       {{"kernel", "3"}}},
      {"depthwise, a named length",
       {{"x", "f32[b,6,t]"}, {"w", "f16[6,1,4]"}, {"bias", "f16[6]"}},
       {{"groups", "6"}, {"pad", "3"}},
       {},
       {{"b", 2}, {"t", 11}}},
  };
}

std::vector<Case> conv2d_cases() {
  return {
      {"golden",
       {{"x", "f32[1,2,2,3]", data::values({1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3})},
        {"w", "f32[2,1,2,2]", data::values({1, 10, 100, 1000, 1, 0, 0, -1})}},
       {{"groups", "2"}, {"pad", "0x1"}, {"stride", "1x2"}},
       {data::values({4010, 6532, -1, 5})}},
      {"groups, with each axis its own, strided",
       {{"x", "f32[2,4,9,7]"}, {"w", "f16[6,2,3,2]"}, {"bias", "f32[6]"}},
       {{"groups", "2"}, {"stride", "2x1"}, {"pad", "1x0"}, {"dilation", "1x3"}},
       {},
       {},
       true},
      {"q4_0", {{"x", "f16[1,32,5,6]"}, {"w", "q4_0[20,288]"}}, {{"kernel", "3"}, {"pad", "1"}}},
      {"int8 codes by int8 codes",
       {{"x", "q8s[2,10,5,6]"}, {"w", "q8s/row[18,45]"}, {"bias", "f32[18]"}},
       {{"kernel", "3"}, {"pad", "1"}, {"groups", "2"}}},
      {"no channels", {{"x", "f32[1,0,2,2]"}, {"w", "f32[3,0,1,1]"}, {"bias", "f32[3]"}}},
  };
}

}  // namespace heddle::detail
