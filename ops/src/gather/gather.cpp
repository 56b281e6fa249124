// Reading at indices that are data.
#include "gather/gather.hpp"

#include <algorithm>

namespace heddle::ops::gather {

void require_indices(const OpCall& call) {
  require(is_index(call.input("indices").element.scalar()), call, "indices", "i32 or i64");
}

std::vector<TensorType> infer_take(const OpCall& call, Constraints&) {
  require_indices(call);
  const TensorType& x = call.input("x");
  return {{x.element.scalar(), spliced(x.shape, axis_of(call), 1, call.input("indices").shape)}};
}

Source take(const Named<Source>& inputs, const Attributes& attributes) {
  const Source x = inputs.at("x").as(moved_as(inputs.at("x")));
  const Source indices = inputs.at("indices").as(i32);
  const size_t axis = axis_of(attributes, x.shape().size());
  const uint32_t run = axis + 1 == x.shape().size() ? 1 : std::min(x.longest_run(), 32U);
  return {x.builder(), x.type(), spliced(x.shape(), axis, 1, indices.shape()), run,
          [x, indices, axis](const Coords& at, uint32_t count) {
            const std::span<const Expr> own = std::span(at).subspan(axis, indices.shape().size());
            const Expr index =
                from_either_end(indices.at({own.begin(), own.end()}), x.shape()[axis]);
            return Codes{x.load_if(index < x.shape()[axis].value,
                                   spliced(at, axis, own.size(), {index}), count)};
          }};
}

Shape shape_along(const OpCall& call, Constraints& needs) {
  require_indices(call);
  const Shape& x = call.input("x").shape;
  const Shape& indices = call.input("indices").shape;
  const size_t axis = axis_of(call);
  const std::string would_fit =
      fmt::format("able to broadcast with {} on every axis but {}", to_string(x), axis);
  require(indices.size() == x.size(), call, "indices", would_fit);
  const Shape others = spliced(x, axis, 1, {1});
  Shape shape = broadcast_shapes(others, indices);
  needs.require(broadcasts_to(others, shape) && broadcasts_to(indices, shape), "indices",
                would_fit);
  return shape;
}

Source take_along(const Named<Source>& inputs, const Attributes& attributes) {
  const Source& given = inputs.at("x");
  const size_t axis = axis_of(attributes, given.shape().size());
  Extents shape = inputs.at("indices").shape();
  for (size_t i = 0; i < shape.size(); ++i) {
    if (i != axis) shape[i] = broadcast(shape[i], given.shape()[i]);
  }
  const Extent size = given.shape()[axis];
  const Source x = given.as(moved_as(given)).broadcast(spliced(shape, axis, 1, {size}));
  const Source indices = inputs.at("indices").as(i32).broadcast(shape);
  return Source::computed(x.builder(), x.type(), shape, [x, indices, axis, size](Coords at) {
    at[axis] = from_either_end(indices.at(at), size);
    return x.load_if(at[axis] < size.value, at, 1)[0];
  });
}

std::vector<double> indices_on_axis(const OpCall& call, uint64_t seed) {
  const int64_t size = call.input("x").shape[axis_of(call)].size;
  return HostTensor::random({i32, call.input("indices").shape}, seed, 0,
                            double(std::max<int64_t>(size - 1, 0)))
      .values();
}

OperandSpec indices_operand() {
  return {.name = "indices",
          .help = "i32 or i64; negative counts from the end",
          .reads = Reads::few_times,
          .valid_indices = indices_on_axis};
}

AttributeSpec axis_attribute() { return {"axis", "negative counts from the last", "0"}; }

void add_entries(Entries& ops) {
  ops.add({
      .id = "tensor.gather",
      .summary = "NumPy's take along an axis. An index out of range gives zeros",
      .inputs = {{"x", "any tensor"}, indices_operand()},
      .attributes = {axis_attribute()},
      .infer = infer_take,
      .value = take,
  });
  ops.add({
      .id = "tensor.gather_elements",
      .summary = "NumPy's take_along_axis. An index out of range gives zero",
      .inputs = {{"x", "any tensor"}, indices_operand()},
      .attributes = {axis_attribute()},
      .infer =
          [](const OpCall& call, Constraints& needs) {
            return std::vector<TensorType>{
                {call.input("x").element.scalar(), shape_along(call, needs)}};
          },
      .value = take_along,
  });
}

}  // namespace heddle::ops::gather
