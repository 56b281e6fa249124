#pragma once

#include "builtin.hpp"

namespace heddle::ops::convolution {

/// A convolution's attributes and its kernel's size, checked. Each has a number for each axis.
struct ConvolutionOptions {
  explicit ConvolutionOptions(const OpCall& call);

  std::vector<int64_t> kernel, stride, pad, dilation;
  int64_t groups;
};

}  // namespace heddle::ops::convolution
