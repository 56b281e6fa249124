// The ops that give more values than they take: arange, broadcast and pad.
#include <algorithm>

#include "views/views.hpp"

namespace heddle::ops::views {

Dim length_of(const Attributes& attributes) {
  return size_in(attributes, "length", attributes.text("length"));
}

std::vector<TensorType> infer_range(const OpCall& call, Constraints&) {
  const TensorType& start = call.input("start");
  require(product(start.shape).is(1) && start.element != boolean, call, "start", "one number");
  if (is_float(dtype_or(start.element.scalar(), call.attributes))) {
    static_cast<void>(call.attributes.real("step"));
  } else {
    integer_in(call.attributes, "step", -kMaxDim);
  }
  return {{start.element.scalar(), {length_of(call.attributes)}}};
}

Source range(const Named<Source>& inputs, const Attributes& attributes) {
  const Source& given = inputs.at("start");
  Builder& builder = given.builder();
  const Scalar wanted = dtype_or(given.type(), attributes);
  const Scalar type = wanted == i64 ? i64 : computed_in(wanted);
  const double step = attributes.real("step");
  return Source::computed(builder, type, {Extent::of(builder, length_of(attributes))},
                          [start = given.as(type), type, step](const Coords& at) {
                            const Expr first = start.at(Coords(start.shape().size(), 0));
                            const Expr distance =
                                cast(type, at[0]) * at[0].builder().constant(type, std::abs(step));
                            return step < 0 ? first - distance : first + distance;
                          });
}

/// The result's type. It keeps a format only if each axis that grows lies outside all its blocks.
TensorType grown(const OpCall& call, const Shape& shape) {
  const TensorType& x = call.input("x");
  if (!keeps_format(call)) return {x.element.scalar(), shape};
  for (size_t depth = 0; depth < x.rank(); ++depth) {
    const size_t axis = x.rank() - 1 - depth;
    const auto is_apart = [&](const Plane& plane) {
      return depth > (plane.transposed ? 1U : 0U) && block_on(plane, depth) == 1;
    };
    require(x.shape[axis] == shape[shape.size() - 1 - depth] ||
                std::ranges::all_of(planes_of(x.element), is_apart),
            call, "x",
            fmt::format("in a format whose blocks do not span axis {}, for keep_format", axis));
  }
  return {x.element, shape};
}

/// The attribute `shape`, with 1s before it if `x` has more axes.
Shape wanted_shape(const Attributes& attributes, size_t rank) {
  Shape shape;
  for (const std::string_view part : attributes.parts("shape"))
    shape.push_back(size_in(attributes, "shape", part));
  if (shape.size() < rank) shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

/// Whether the attribute leaves an axis as it is. A name does not, even if its value is 1.
bool keeps_axis(const Attributes& attributes, size_t axis, size_t rank) {
  const std::vector<std::string_view> parts = attributes.parts("shape");
  return rank - axis > parts.size() || parts[parts.size() - (rank - axis)] == "1";
}

std::vector<TensorType> infer_broadcast(const OpCall& call, Constraints& needs) {
  const TensorType& x = call.input("x");
  Shape shape = wanted_shape(call.attributes, x.rank());
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    if (keeps_axis(call.attributes, axis, x.rank()))
      shape[shape.size() - x.rank() + axis] = x.shape[axis];
  }
  needs.require(broadcasts_to(x.shape, shape), "x", "able to broadcast to " + to_string(shape));
  return {grown(call, shape)};
}

Source broadcast_value(const Named<Source>& inputs, const Attributes& attributes) {
  const Source& x = inputs.at("x");
  Extents shape = extents_of(x.builder(), wanted_shape(attributes, x.shape().size()));
  for (size_t axis = 0; axis < x.shape().size(); ++axis) {
    if (keeps_axis(attributes, axis, x.shape().size()))
      shape[shape.size() - x.shape().size() + axis] = x.shape()[axis];
  }
  return x.broadcast(shape);
}

Shape padding_of(const Attributes& attributes, std::string_view side, size_t rank) {
  Shape sizes;
  for (const std::string_view part : attributes.parts(side))
    sizes.push_back(size_in(attributes, side, part));
  if (sizes.size() > rank)
    reject("{} has {} sizes, and 'x' only {} axes", side, sizes.size(), rank);
  sizes.insert(sizes.begin(), rank - sizes.size(), 0);
  return sizes;
}

bool reads_zero_bytes_as_zeros(const Element& element) {
  const TensorType row{element, {1, element.format()->block_length()}};
  std::vector<Bytes> planes;
  for (const View& plane : contiguous_planes(row))
    planes.emplace_back(std::vector<std::byte>(plane.count() * size_of(plane.type)));
  return std::ranges::count(HostTensor(row, planes).values(), 0.0) == row.count();
}

std::vector<TensorType> infer_pad(const OpCall& call, Constraints& needs) {
  const TensorType& x = call.input("x");
  const Shape before = padding_of(call.attributes, "before", x.rank());
  const Shape after = padding_of(call.attributes, "after", x.rank());
  if (x.element == i64) static_cast<void>(call.attributes.integer("value"));
  const bool adds_zeros = call.attributes.real("value") == 0;
  if (keeps_format(call) && call.attributes.text("mode") == "constant" &&
      !(adds_zeros && reads_zero_bytes_as_zeros(x.element)))
    reject("with keep_format, the constant must be 0, and {} must read bytes of 0 as that",
           to_string(x.element));
  TensorType y{x.element.scalar(), x.shape};
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    y.shape[axis] = before[axis] + x.shape[axis] + after[axis];
    if (call.attributes.text("mode") != "constant")
      needs.require(
          at_most(1, x.shape[axis]) || equal(y.shape[axis], 0), "x",
          fmt::format("at least 1 long on axis {}, to be padded with its own values", axis));
  }
  return {grown(call, y.shape)};
}

/// Where a place of a padded axis is in `x`. For `constant` that may be past its end.
Expr unpadded(std::string_view mode, Expr place, Expr before, Expr size) {
  if (mode == "constant") return place - before;
  if (mode == "edge") return min(max(place, before) - before, size - 1);
  if (mode == "wrap") return (place + size - before % size) % size;
  const Expr period = max(2 * (size - 1), 1);
  const Expr distance = (max(place, before) - min(place, before)) % period;
  return min(distance, period - distance);
}

Source pad(const Named<Source>& inputs, const Attributes& attributes) {
  const Source& given = inputs.at("x");
  const Source x = given.as(is_float(given.type()) ? f32 : given.type());
  Builder& builder = x.builder();
  const Extents before = extents_of(builder, padding_of(attributes, "before", x.shape().size()));
  const Extents after = extents_of(builder, padding_of(attributes, "after", x.shape().size()));
  const auto is_padded = [before, after](size_t axis) {
    return before[axis].constant != 0 || after[axis].constant != 0;
  };
  Extents shape = x.shape();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (is_padded(axis)) shape[axis] = {before[axis].value + shape[axis].value + after[axis].value};
  }
  const Expr filling = x.type() == i64 ? Expr(attributes.integer("value"))
                                       : Expr(rounded_to(x.type(), attributes.real("value")));
  return {builder, x.type(), shape,
          is_padded(shape.size() - 1) ? 1 : std::min(x.longest_run(), 32U),
          [=, mode = attributes.text("mode")](Coords at, uint32_t count) {
            Expr is_inside = x.builder().constant(boolean, true);
            for (size_t axis = 0; axis < at.size(); ++axis) {
              if (!is_padded(axis)) continue;
              at[axis] = unpadded(mode, at[axis], before[axis].value, x.shape()[axis].value);
              is_inside = is_inside && at[axis] < x.shape()[axis].value;
            }
            std::vector<Expr> values = x.load_if(is_inside, at, count);
            for (Expr& value : values)
              value = select(is_inside, value, x.builder().constant(x.type(), filling));
            return Codes{values};
          }};
}

std::vector<Program> broadcast_planes(const BuildContext& context) {
  return map_planes(
      context, "tensor.broadcast",
      [](const Source& from, const Plane&, const Extents& shape) { return from.broadcast(shape); });
}

std::vector<Program> pad_planes(const BuildContext& context) {
  return map_planes(context, "tensor.pad",
                    [&](const Source& from, const Plane& plane, const Extents&) {
                      return plane.single ? from : pad({{"x", from}}, context.call.attributes);
                    });
}

void add_fills(Entries& ops) {
  using enum AttributeSpec::Sizes;
  ops.add({
      .id = "tensor.arange",
      .summary = "start, start + step, and so on",
      .inputs = {{"start", "one number"}},
      .attributes = {{.name = "length", .help = "how many: a number or a named size", .sizes = one},
                     {"step", "an integer, unless the output holds floats", "1"},
                     {"dtype",
                      "another type for the output",
                      "",
                      {"f32", "f16", "bf16", "i32", "u32", "i64"}}},
      .infer = infer_range,
      .value = range,
  });
  ops.add({
      .id = "tensor.broadcast",
      .summary = "Repeats x to fill a shape, as in NumPy",
      .inputs = {{"x", "any tensor"}},
      .attributes = {{.name = "shape",
                      .help = "numbers or named sizes, as in sx8. A 1 keeps the size that x has",
                      .sizes = any_list},
                     keep_format_attribute()},
      .infer = infer_broadcast,
      .value = broadcast_value,
      .build = broadcast_planes,
  });
  ops.add({
      .id = "tensor.pad",
      .summary = "Adds values before and after the last axes, as NumPy's pad does",
      .inputs = {{"x", "any tensor with an axis"}},
      .attributes = {{"before",
                      "how many for each of the last axes, as in 1x0; they may be named sizes",
                      "0",
                      {},
                      any_list},
                     {"after", "the same", "0", {}, any_list},
                     {"mode", "what is added", "constant", {"constant", "edge", "reflect", "wrap"}},
                     {"value", "the constant, which for i64 is a whole number", "0"},
                     keep_format_attribute()},
      .infer = infer_pad,
      .value = pad,
      .build = pad_planes,
  });
}

}  // namespace heddle::ops::views
