#include <algorithm>

#include "heddle/registry/excerpt.hpp"
#include "heddle/support/strings.hpp"
#include "tensor/views.hpp"

namespace heddle::detail::inline ops {
namespace of_transpose {

std::vector<size_t> order_of(const Attributes& attributes, size_t rank) {
  std::vector<size_t> reversed;
  for (size_t axis = rank; axis-- > 0;) reversed.push_back(axis);
  if (!attributes.has("order")) return reversed;
  std::vector<size_t> order;
  for (const std::string_view text : split(attributes.text("order"), 'x')) {
    const int64_t axis = parse_integer(text).value_or(rank);
    order.push_back(axis < 0 ? axis + rank : axis);
  }
  if (!std::ranges::is_permutation(order, reversed))
    reject("order is '{}', and must name each of the {} axes of 'x' once, as 0x2x1 does for 3",
           attributes.text("order"), rank);
  return order;
}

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

Sink scatter(const Sink& y, const Extents& x, const Attributes& attributes) {
  const std::vector<size_t> order = order_of(attributes, x.size());
  return y.view(x, [order](const Coords& at) { return permuted(at, order); }, keeps_last(order));
}

DimView moved(const OpCall& call, DimView x) {
  const std::vector<size_t> order = order_of(call.attributes, x.shape.size());
  x.shape = permuted(x.shape, order);
  x.strides = permuted(x.strides, order);
  return x;
}

Excerpt excerpt(const ExcerptRequest& request) {
  const std::vector<size_t> order = order_of(request.call.attributes, request.wanted.size());
  Picks x(order.size());
  for (size_t axis = 0; axis < order.size(); ++axis) x[order[axis]] = request.wanted[axis];
  return {{request.wanted}, {{"x", x}}};
}

std::vector<Case> cases() {
  return {
      {"golden",
       {{"x", "f32[2,1,3]", data::values({1, 2, 3, 4, 5, 6})}},
       {{"order", "1x2x0"}},
       {data::values({1, 4, 2, 5, 3, 6})}},
      {"heads", {{"x", "f16[2,s,3,8]"}}, {{"order", "0x2x1x3"}}, {}, {{"s", 5}}, true},
      {"reversed, from a format", {{"x", "q8_0[5,32]"}}},
      {"from the last", {{"x", "u8[2,3,5]"}}, {{"order", "-1x0x-2"}}},
  };
}

}  // namespace of_transpose

OpEntry transpose_op() {
  using namespace of_transpose;
  return {
      .id = "tensor.transpose",
      .category = "tensor",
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
      .reference = SampledReference{[](const OpCall& call, const Named<HostTensor>& inputs) {
                                      return gathered(
                                          inputs.at("x"),
                                          moved(call, DimView(f32, call.input("x").shape)));
                                    },
                                    excerpt},
      .cases = cases,
      .view = moved,
      .scatter = scatter,
      .traits = {OpTraits::Kind::transpose},
  };
}

}  // namespace heddle::detail::inline ops
