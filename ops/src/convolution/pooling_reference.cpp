#include "convolution/convolution.hpp"
#include "heddle/ops/references.hpp"

namespace heddle::ops::convolution {

/// The places of an axis that a window covers, with those in the padding.
std::vector<int64_t> covered(const Window& window, size_t axis, int64_t output, int64_t size) {
  std::vector<int64_t> places;
  for (int64_t tap = 0; tap < window.kernel[axis]; ++tap) {
    const int64_t place =
        output * window.stride[axis] + tap * window.dilation[axis] - window.pad[axis];
    if (place < size + window.pad_after[axis]) places.push_back(place);
  }
  return places;
}

Estimate largest_on_host(const std::vector<Estimate>& values) {
  double largest = -kInfinity;
  for (const Estimate& each : values) {
    if (std::isnan(each.value) || each.value > largest) largest = each.value;
  }
  return largest;
}

std::vector<Expected> pool_on_host(bool takes_mean, const OpCall& call,
                                   const Named<HostTensor>& inputs) {
  const Window window = pooling_window(call);
  const bool counts_padding = takes_mean && call.attributes.flag("count_include_pad");
  const int64_t height = call.input("x").dim(2).size;
  const int64_t width = call.input("x").dim(3).size;
  const Shape& y = call.outputs[0].shape;
  const std::vector<double> x = inputs.at("x").values();
  Expected expected;
  for (int64_t i = 0; i < call.outputs[0].count(); ++i) {
    const int64_t image = i / y[3].size / y[2].size;
    std::vector<Estimate> values;
    for (const int64_t row : covered(window, 0, i / y[3].size % y[2].size, height)) {
      for (const int64_t col : covered(window, 1, i % y[3].size, width)) {
        const bool is_inside = row >= 0 && row < height && col >= 0 && col < width;
        if (is_inside || counts_padding)
          values.emplace_back(is_inside ? x[(image * height + row) * width + col] : 0);
      }
    }
    expected.values.push_back(takes_mean
                                  ? sum_on_host(values) / std::max(double(values.size()), 1.0)
                                  : largest_on_host(values));
  }
  return {expected};
}

/// Whole images.
Excerpt pooling_excerpt(const ExcerptRequest& request) {
  Excerpt excerpt{{every_index(request.call.outputs[0].shape)},
                  {{"x", every_index(request.call.input("x").shape)}}};
  for (const size_t axis : {0, 1})
    excerpt.outputs[0][axis] = excerpt.operands["x"][axis] = request.wanted[axis];
  const Window window = pooling_window(request.call);
  excerpt.terms = window.kernel[0] * window.kernel[1];
  return excerpt;
}

void add_pooling_references(Entries& ops) {
  ops["nn.max_pool2d"].reference =
      SampledReference{std::bind_front(pool_on_host, false), pooling_excerpt};
  ops["nn.avg_pool2d"].reference =
      SampledReference{std::bind_front(pool_on_host, true), pooling_excerpt};
}

}  // namespace heddle::ops::convolution
