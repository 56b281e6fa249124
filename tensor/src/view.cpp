#include "heddle/tensor/view.hpp"

#include <algorithm>
#include <numeric>

#include "heddle/ir/detail/fail.hpp"

namespace heddle {

View View::contiguous(Scalar type, std::vector<int64_t> shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return {type, std::move(shape), std::move(strides)};
}

int64_t View::count() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

int64_t View::extent() const {
  int64_t last = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) last += (shape[axis] - 1) * strides[axis];
  return count() == 0 ? 0 : last + 1;
}

bool View::is_contiguous() const {
  int64_t dense = 1;
  for (size_t axis = shape.size(); axis-- > 0; dense *= shape[axis]) {
    if (shape[axis] > 1 && strides[axis] != dense) return count() == 0;
  }
  return true;
}

int64_t View::place_of(int64_t index) const {
  int64_t place = offset;
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis])
    place += index % shape[axis] * strides[axis];
  return place;
}

View View::slice(size_t axis, int64_t start, int64_t stop) const {
  if (axis >= shape.size()) detail::reject("a view of {} axes has no axis {}", shape.size(), axis);
  if (start < 0 || start > stop || stop > shape[axis])
    detail::reject("{}:{} is not a slice of an axis of {}", start, stop, shape[axis]);
  View part = *this;
  part.shape[axis] = stop - start;
  part.offset += start * strides[axis];
  return part;
}

View View::permute(const std::vector<size_t>& order) const {
  std::vector<size_t> axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(order, axes))
    detail::reject("an order must name each of the {} axes once", shape.size());
  View moved = *this;
  for (const size_t axis : axes) {
    moved.shape[axis] = shape[order[axis]];
    moved.strides[axis] = strides[order[axis]];
  }
  return moved;
}

DimView::DimView(Scalar element, Shape dims)
    : type(element), shape(std::move(dims)), strides(shape.size(), 1) {
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
}

DimView::DimView(const View& view)
    : type(view.type),
      shape(view.shape.begin(), view.shape.end()),
      strides(view.strides.begin(), view.strides.end()),
      offset(view.offset) {}

View DimView::at(const Named<int64_t>& sizes) const {
  View view{.type = type, .offset = offset.at(sizes)};
  for (const Dim& size : shape) view.shape.push_back(size.at(sizes));
  for (const Dim& stride : strides) view.strides.push_back(stride.at(sizes));
  return view;
}

Dim DimView::extent() const {
  if (is_contiguous()) return count();
  Dim end = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) end = end + (shape[axis] - 1) * strides[axis];
  return min(count(), 1) * end;
}

bool DimView::is_contiguous() const {
  const DimView dense(type, shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis].most() > 1 && strides[axis] != dense.strides[axis]) return count().is(0);
  }
  return true;
}

}  // namespace heddle
