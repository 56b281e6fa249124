#pragma once

#include "builtin.hpp"

namespace heddle::ops::convolution {

/// How a kernel moves over the axes of `x` after its first two. Each has a number for each axis.
struct Window {
  /// It leaves `kernel` empty.
  explicit Window(const OpCall& call);

  /// Rounding up keeps a last place that passes the padding, unless it would start there.
  Dim output_size(Constraints& needs, size_t axis, bool rounds_up = false) const;

  std::vector<int64_t> kernel, stride, pad, pad_after, dilation;
};

/// An attribute that has one number, or one for each axis, as in `2x1`.
std::vector<int64_t> per_axis(const OpCall& call, std::string_view attribute, int64_t lowest);

struct ConvolutionOptions : Window {
  explicit ConvolutionOptions(const OpCall& call);

  int64_t groups;
};

Window pooling_window(const OpCall& call);

}  // namespace heddle::ops::convolution
