// Convolution as its definition reads.
#include <array>

#include "convolution/convolution.hpp"
#include "heddle/ops/references.hpp"

namespace heddle::ops::convolution {

/// An excerpt has only some places of each axis, and gives their taps as these operands.
constexpr std::array kTaps = {"taps0", "taps1"};

/// For each of these outputs of an axis, where each tap lies in `x`. Padding is -1.
std::vector<int64_t> taps_on(const OpCall& call, size_t axis, const std::vector<int64_t>& outputs) {
  const ConvolutionOptions options(call);
  std::vector<int64_t> places;
  for (const int64_t output : outputs) {
    for (int64_t tap = 0; tap < options.kernel[axis]; ++tap) {
      const int64_t place =
          output * options.stride[axis] + tap * options.dilation[axis] - options.pad[axis];
      places.push_back(place >= 0 && place < call.input("x").shape[2 + axis].size ? place : -1);
    }
  }
  return places;
}

std::vector<Expected> reference(const OpCall& call, const Named<HostTensor>& inputs) {
  const ConvolutionOptions options(call);
  Shape from = call.input("x").shape;
  Shape to = call.outputs[0].shape;
  std::vector<int64_t> kernel = options.kernel;
  std::vector<std::vector<int64_t>> taps;
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    if (!call.has(kTaps.at(axis))) {
      taps.push_back(taps_on(call, axis, every_index(to[2 + axis])));
      continue;
    }
    const std::vector<double> given = inputs.at(kTaps.at(axis)).values();
    taps.emplace_back(given.begin(), given.end());
  }
  if (from.size() == 3) {  // An image of one row.
    for (Shape* shape : {&from, &to}) shape->insert(shape->begin() + 2, 1);
    kernel.insert(kernel.begin(), 1);
    taps.insert(taps.begin(), {0});
  }
  const std::vector<double> x = inputs.at("x").values();
  const std::vector<double> w = inputs.at("w").values();
  const std::vector<double> bias =
      call.has("bias") ? inputs.at("bias").values() : std::vector<double>();
  const int64_t channels = from[1].size / options.groups;
  std::vector<double> patch;
  Expected expected;
  for (int64_t i = 0; i < call.outputs[0].count(); ++i) {
    const int64_t output = i / to[3].size / to[2].size % to[1].size;
    const int64_t image = i / to[3].size / to[2].size / to[1].size;
    const int64_t first_channel =
        image * from[1].size + output / (to[1].size / options.groups) * channels;
    const auto rows =
        std::span(taps[0]).subspan(i / to[3].size % to[2].size * kernel[0], kernel[0]);
    const auto cols = std::span(taps[1]).subspan(i % to[3].size * kernel[1], kernel[1]);
    patch.clear();
    for (int64_t channel = first_channel; channel < first_channel + channels; ++channel) {
      for (const int64_t row : rows) {
        for (const int64_t col : cols)
          patch.push_back(
              row < 0 || col < 0 ? 0 : x[(channel * from[2].size + row) * from[3].size + col]);
      }
    }
    const Estimate sum =
        dot_in_range(patch, std::span(w).subspan(output * patch.size(), patch.size()),
                     call.input("x").element.scalar(), call.precision());
    expected.values.push_back(bias.empty() ? sum : sum + bias[output]);
  }
  return {expected};
}

Excerpt excerpt(const ExcerptRequest& request) {
  const OpCall& call = request.call;
  const Picks& y = request.wanted;
  const Shape& w = call.input("w").shape;
  Excerpt excerpt{{y}, {{"w", every_index(w)}}};
  excerpt.operands["w"][0] = y[1];
  if (call.has("bias")) excerpt.operands["bias"] = {y[1]};
  Picks& x = excerpt.operands["x"] = {y[0], every_index(call.input("x").dim(1))};
  // Where there are groups, each picked channel becomes one.
  if (const int64_t groups = ConvolutionOptions(call).groups; groups > 1) {
    x[1] = indices_of_runs(divided(y[1], w[0].size / groups), std::ssize(x[1]) / groups);
    excerpt.attributes.set("groups", std::to_string(y[1].size()));
  }
  for (size_t axis = 0; axis + 2 < y.size(); ++axis) {
    std::vector<int64_t> taps = taps_on(call, axis, y[2 + axis]);
    std::vector<int64_t>& read = x.emplace_back(sorted_set(taps));
    std::erase(read, -1);
    for (int64_t& tap : taps) tap = place_in(read, tap);
    excerpt.indices.emplace(kTaps.at(axis), index_tensor({std::ssize(taps)}, taps));
  }
  excerpt.terms = planned_count(std::span(w).subspan(1));
  return excerpt;
}

void add_references(Entries& ops) {
  ops["nn.conv1d"].reference = SampledReference{reference, excerpt};
  ops["nn.conv2d"].reference = SampledReference{reference, excerpt};
}

}  // namespace heddle::ops::convolution
