#include <algorithm>

#include "views/views.hpp"

namespace heddle::ops::views {

template <class Item>
std::vector<Item> permuted(const std::vector<Item>& items, const std::vector<size_t>& order) {
  std::vector<Item> moved;
  for (const size_t axis : order) moved.push_back(items[axis]);
  return moved;
}

bool keeps_last(const std::vector<size_t>& order) {
  return order.empty() || order.back() + 1 == order.size();
}

Source transpose(const Named<Source>& inputs, const Attributes& attributes) {
  const Source& x = inputs.at("x");
  const std::vector<size_t> order = order_of(attributes, x.shape().size());
  std::vector<size_t> inverse(order.size());
  for (size_t axis = 0; axis < order.size(); ++axis) inverse[order[axis]] = axis;
  return x.view(
      permuted(x.shape(), order), [inverse](const Coords& at) { return permuted(at, inverse); },
      keeps_last(order));
}

Sink transpose_scatter(const Sink& y, const Extents& x, const Attributes& attributes) {
  const std::vector<size_t> order = order_of(attributes, x.size());
  return y.view(x, [order](const Coords& at) { return permuted(at, order); }, keeps_last(order));
}

DimView moved(const OpCall& call, DimView x) {
  const std::vector<size_t> order = order_of(call.attributes, x.shape.size());
  x.shape = permuted(x.shape, order);
  x.strides = permuted(x.strides, order);
  return x;
}

std::vector<size_t> order_of(const Attributes& attributes, size_t rank) {
  std::vector<size_t> reversed;
  for (size_t axis = rank; axis-- > 0;) reversed.push_back(axis);
  if (!attributes.has("order")) return reversed;
  std::vector<size_t> order;
  for (const int64_t axis : attributes.integers("order"))
    order.push_back(axis < 0 ? axis + rank : axis);
  if (!std::ranges::is_permutation(order, reversed))
    reject("order is '{}', and must name each of the {} axes of 'x' once, as 0x2x1 does for 3",
           attributes.text("order"), rank);
  return order;
}

void add_transpose(Entries& ops) {
  ops.add({
      .id = "tensor.transpose",
      .summary = "Puts the axes in another order",
      .inputs = {{"x", "any tensor"}},
      .attributes = {{"order", "the axis of x that each comes from: 0x2x1. By default, reversed"}},
      .infer =
          [](const OpCall& call, Constraints&) {
            const TensorType& x = call.input("x");
            return std::vector{TensorType{x.element.scalar(),
                                          permuted(x.shape, order_of(call.attributes, x.rank()))}};
          },
      .value = transpose,
      .view = moved,
      .scatter = transpose_scatter,
      .traits = {OpTraits::Kind::transpose},
  });
}

}  // namespace heddle::ops::views
