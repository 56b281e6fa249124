// Reading and writing at indices that are data.
#include <algorithm>

#include "builtin.hpp"

namespace heddle::ops::gather {

/// An i32 index as a u32, which is `size` or more if it is out of range.
Expr from_either_end(Expr index, const Extent& size) {
  return bitcast(u32, index) + select(index < 0, size.value, 0);
}

Scalar moved_as(const Source& x) { return is_float(x.type()) ? f32 : x.type(); }

void require_indices(const OpCall& call) {
  require(is_index(call.input("indices").element.scalar()), call, "indices", "i32 or i64");
}

/// A tensor's axes, with that of `axis` replaced by others.
template <class Axes>
Axes spliced(Axes axes, size_t axis, size_t count, const Axes& others) {
  const auto place =
      axes.erase(axes.begin() + std::ptrdiff_t(axis), axes.begin() + std::ptrdiff_t(axis + count));
  axes.insert(place, others.begin(), others.end());
  return axes;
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

/// That of the indices along the axis, and elsewhere what they and `x` broadcast to.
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

std::vector<TensorType> infer_put(const OpCall& call, Constraints& needs) {
  const TensorType& x = call.input("x");
  const TensorType& updates = call.input("updates");
  shape_along(call, needs);
  const size_t axis = axis_of(call);
  const Shape shape = spliced(x.shape, axis, 1, {call.input("indices").shape[axis]});
  for (const char* operand : {"indices", "updates"})
    needs.require(broadcasts_to(call.input(operand).shape, shape), operand,
                  "able to broadcast to " + to_string(shape));
  if (is_float(x.element.scalar())) {
    require_floats(call, "updates");
  } else {
    require(!is_float(updates.element.scalar()), call, "updates", "integers or bools, as 'x' is");
  }
  return {{x.element.scalar(), x.shape}};
}

/// Each place notes the last update that names it, so that the result does not depend on timing.
class Put {
 public:
  explicit Put(const BuildContext& context) : context_(context), axis_(axis_of(context.call)) {}

  std::vector<Program> programs() const { return {clear(), claim(), write()}; }

 private:
  Scratch claims(Builder& builder, Access access) const {
    return {builder, "claims", access, u32, extents_of(builder, context_.call.input("x").shape)};
  }

  Source broadcast_operand(Builder& builder, std::string_view operand) const {
    const Shape shape = spliced(context_.call.input("x").shape, axis_, 1,
                                {context_.call.input("indices").shape[axis_]});
    return context_.source(builder, operand).broadcast(extents_of(builder, shape));
  }

  Program clear() const {
    Builder builder("tensor.scatter_elements.clear");
    const Sink to = claims(builder, Access::write).sink();
    const Source zero = Source::computed(builder, u32, {}, [](const Coords&) { return Expr(0); });
    copy(zero.broadcast(to.shape()), to);
    return builder.finish();
  }

  Program claim() const {
    Builder builder("tensor.scatter_elements.claim");
    const Source indices = broadcast_operand(builder, "indices").as(i32);
    const Scratch all = claims(builder, Access::read_write);
    for_each_run(builder, indices.shape(), 1, [&](const Coords& at) {
      const Coords place =
          spliced(at, axis_, 1, {from_either_end(indices.at(at), all.extents[axis_])});
      builder.if_(place[axis_] < all.extents[axis_].value, [&] {
        all.plane.memory.atomic(Atomic::max, all.plane.index(place, place.back()), at[axis_] + 1);
      });
    });
    return builder.finish();
  }

  Program write() const {
    Builder builder("tensor.scatter_elements");
    const Source x = context_.source(builder, "x");
    const Source updates = broadcast_operand(builder, "updates").as(moved_as(x));
    const Source last = claims(builder, Access::read).source();
    const auto updated = [&](Expr value, const Coords& at) {
      const Expr claim = last.at(at);
      return select(claim != 0,
                    updates.load_if(claim != 0, spliced(at, axis_, 1, {claim - 1}), 1)[0], value);
    };
    copy(x.as(moved_as(x)).map(moved_as(x), updated), context_.sink(builder));
    return builder.finish();
  }

  const BuildContext& context_;
  size_t axis_;
};

std::vector<double> indices_on_axis(const OpCall& call, uint64_t seed) {
  const int64_t size = call.input("x").shape[axis_of(call)].size;
  return HostTensor::random({i32, call.input("indices").shape}, seed, 0,
                            double(std::max<int64_t>(size - 1, 0)))
      .values();
}

void add_entries(Entries& ops) {
  const OperandSpec indices = {.name = "indices",
                               .help = "i32 or i64; negative counts from the end",
                               .reads = Reads::few_times,
                               .valid_indices = indices_on_axis};
  const AttributeSpec axis = {"axis", "negative counts from the last", "0"};
  ops.add({
      .id = "tensor.gather",
      .summary = "NumPy's take along an axis. An index out of range gives zeros",
      .inputs = {{"x", "any tensor"}, indices},
      .attributes = {axis},
      .infer = infer_take,
      .value = take,
  });
  ops.add({
      .id = "tensor.gather_elements",
      .summary = "NumPy's take_along_axis. An index out of range gives zero",
      .inputs = {{"x", "any tensor"}, indices},
      .attributes = {axis},
      .infer =
          [](const OpCall& call, Constraints& needs) {
            return std::vector<TensorType>{
                {call.input("x").element.scalar(), shape_along(call, needs)}};
          },
      .value = take_along,
  });
  ops.add({
      .id = "tensor.scatter_elements",
      .summary = "NumPy's put_along_axis, on a copy. The last update wins, and one out of range is "
                 "skipped",
      .inputs = {{"x", "any tensor", false, Reads::few_times},
                 indices,
                 {"updates", "a value for each index", false, Reads::few_times}},
      .attributes = {axis},
      .infer = infer_put,
      .build = [](const BuildContext& context) { return Put(context).programs(); },
  });
}

}  // namespace heddle::ops::gather
