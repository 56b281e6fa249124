// What gathers and scatters share.
#pragma once

#include "builtin.hpp"

namespace heddle::ops::gather {

/// An i32 index as a u32, which is `size` or more if it is out of range.
inline Expr from_either_end(Expr index, const Extent& size) {
  return bitcast(u32, index) + select(index < 0, size.value, 0);
}

inline Scalar moved_as(const Source& x) { return is_float(x.type()) ? f32 : x.type(); }

/// A tensor's axes, with that of `axis` replaced by others.
template <class Axes>
Axes spliced(Axes axes, size_t axis, size_t count, const Axes& others) {
  const auto place =
      axes.erase(axes.begin() + std::ptrdiff_t(axis), axes.begin() + std::ptrdiff_t(axis + count));
  axes.insert(place, others.begin(), others.end());
  return axes;
}

/// That of the indices along the axis, and elsewhere what they and `x` broadcast to.
Shape shape_along(const OpCall& call, Constraints& needs);
OperandSpec indices_operand();
AttributeSpec axis_attribute();

}  // namespace heddle::ops::gather
