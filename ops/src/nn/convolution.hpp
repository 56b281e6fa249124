#pragma once

#include "heddle/registry/excerpt.hpp"

namespace heddle::detail::inline ops {

/// A convolution's attributes and its kernel's size, checked. Each has a number for each axis.
struct ConvolutionOptions {
  explicit ConvolutionOptions(const OpCall& call);

  std::vector<int64_t> kernel, stride, pad, dilation;
  int64_t groups;
};

std::vector<Expected> convolution_on_host(const OpCall& call, const Named<HostTensor>& inputs);
Excerpt convolution_excerpt(const ExcerptRequest& request);
std::vector<Case> conv1d_cases();
std::vector<Case> conv2d_cases();

}  // namespace heddle::detail::inline ops
