// Strides and offsets.
#pragma once

#include <cstdint>
#include <vector>

#include "heddle/ir/type.hpp"
#include "heddle/tensor/dim.hpp"

namespace heddle {

/// Where the elements of a plain array lie in a buffer. Strides and the offset count elements.
struct View {
  Scalar type = f32;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  int64_t offset = 0;

  static View contiguous(Scalar type, std::vector<int64_t> shape);

  int64_t count() const;
  /// Elements from the first to just past the last, gaps included.
  int64_t extent() const;
  bool is_contiguous() const;
  /// The place in the buffer of the `index`-th element in row-major order.
  int64_t place_of(int64_t index) const;

  View slice(size_t axis, int64_t start, int64_t stop) const;
  /// Axis i of the result is axis `order[i]` of this.
  View permute(const std::vector<size_t>& order) const;

  friend bool operator==(const View&, const View&) = default;
};

/// A `View` whose sizes may be named.
struct DimView {
  /// Contiguous.
  DimView(Scalar element, Shape dims);
  DimView(const View& view);
  /// Fails if a size is named.
  operator View() const { return at({}); }
  View at(const Named<int64_t>& sizes) const;

  Dim count() const { return product(shape); }
  Dim extent() const;
  /// Whether it is so at all sizes.
  bool is_contiguous() const;

  Scalar type;
  Shape shape, strides;
  Dim offset;
};

}  // namespace heddle
