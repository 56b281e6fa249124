#include <algorithm>
#include <cstring>

#include "builtin.hpp"
#include "heddle/ops/references.hpp"
#include "quantize/scheme_rounding.hpp"

namespace heddle::ops::quantize {

template <class Number>
std::vector<Number> numbers_of(const Named<HostTensor>& inputs, std::string_view operand) {
  const auto found = inputs.find(operand);
  if (found == inputs.end()) return {};
  const std::vector<double> values = found->second.values();
  return {values.begin(), values.end()};
}

/// One for each group, if any are given.
template <class Number>
std::vector<Number> given_parts(const Named<HostTensor>& inputs, std::string_view operand,
                                const TensorType& type) {
  std::vector<Number> parts = numbers_of<Number>(inputs, operand);
  if (parts.size() == 1) parts.assign(contiguous_planes(type)[1].count(), Number{parts[0]});
  return parts;
}

/// A group that holds NaN or infinity is quantised as zeros, and then given a scale of NaN.
std::vector<Bytes> encode_with_nan_scales(const TensorType& type, std::vector<float> values,
                                          const GivenParts& given) {
  const Format& format = *type.element.format();
  std::vector<float> marks;
  for (const float value : values) marks.push_back(std::isfinite(value) ? 0 : 1);
  const Bytes marked = format.encode(type, marks, {})[1];
  const Bytes unmarked = format.encode(type, std::vector<float>(values.size()), {})[1];
  const auto encode = [&] {
    std::vector<Bytes> planes = format.encode(type, values, given);
    std::vector<std::byte> scales(planes[1].span().begin(), planes[1].span().end());
    const Scalar scale_type = format.scheme()->scale_type();
    const uint32_t nan = nan_scale_bits(*format.scheme());
    for (size_t i = 0; i < scales.size() / size_of(scale_type); ++i) {
      if (marked.at(scale_type, i) != unmarked.at(scale_type, i))
        std::memcpy(&scales[i * size_of(scale_type)], &nan, size_of(scale_type));
    }
    planes[1] = std::move(scales);
    return planes;
  };
  const std::vector<float> decoded = format.decode(HostTensor(type, encode()));
  for (size_t i = 0; i < values.size(); ++i) values[i] = std::isnan(decoded[i]) ? 0 : values[i];
  return encode();
}

std::vector<Expected> quantize_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  const TensorType& type = call.outputs[0];
  const Format& format = *type.element.format();
  std::vector<float> values = numbers_of<float>(inputs, "x");
  const std::vector<float> scales = given_parts<float>(inputs, "scales", type);
  const std::vector<uint8_t> zeros = given_parts<uint8_t>(inputs, "zeros", type);
  if (call.attributes.flag("keep_nan")) {
    if (!has_nan_code(*format.scheme()))
      return {{{}, HostTensor(type, encode_with_nan_scales(type, values, {scales, zeros}))}};
    std::ranges::replace_if(values, [](float value) { return std::isinf(value); }, NAN);
  }
  return {{{}, HostTensor(type, format.encode(type, values, {scales, zeros}))}};
}

void add_references(Entries& ops) {
  ops["quant.quantize"].reference = quantize_on_host;
  ops["quant.dequantize"].reference = SampledReference{unchanged, elementwise_excerpt};
}

}  // namespace heddle::ops::quantize
