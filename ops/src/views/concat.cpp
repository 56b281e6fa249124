#include <algorithm>
#include <numeric>

#include "views/views.hpp"

namespace heddle::ops::views {

std::vector<TensorType> infer_concat(const OpCall& call, Constraints& needs) {
  const TensorType& a = call.input("a");
  const TensorType& b = call.input("b");
  TensorType y{a.element.scalar(), a.shape};
  if (is_float(a.element.scalar())) {
    require_floats(call, "b");
  } else {
    require(b.element == a.element, call, "b", to_string(a.element) + ", as 'a' is");
  }
  const size_t joined = axis_of(call.attributes, a.rank());
  const std::string would_fit =
      fmt::format("{}, as 'a' is, on every axis but {}", to_string(a.shape), joined);
  require(a.rank() == b.rank(), call, "b", would_fit);
  for (size_t axis = 0; axis < a.rank(); ++axis) {
    if (axis != joined) needs.require(equal(a.shape[axis], b.shape[axis]), "b", would_fit);
    if (!b.shape[axis].is_named()) y.shape[axis] = b.shape[axis];
  }
  y.shape[joined] = a.shape[joined] + b.shape[joined];
  return {y};
}

Source concat(const Named<Source>& inputs, const Attributes& attributes) {
  const Scalar type = is_float(inputs.at("a").type()) ? f32 : inputs.at("a").type();
  const Source a = inputs.at("a").as(type);
  const Source b = inputs.at("b").as(type);
  Builder& builder = a.builder();
  const size_t axis = axis_of(attributes, a.shape().size());
  Extents shape = a.shape();
  for (size_t i = 0; i < shape.size(); ++i) {
    if (b.extent(int(i)).constant >= 0) shape[i] = b.shape()[i];
  }
  const Extent first = a.shape()[axis];
  const Extent second = b.shape()[axis];
  shape[axis] =
      first.constant >= 0 && second.constant >= 0
          ? Extent::of(builder, first.constant + second.constant)
          : Extent{first.value + second.value, std::gcd(first.multiple_of, second.multiple_of)};
  const uint32_t run = std::min(std::max(a.longest_run(), b.longest_run()), 32U);
  return {builder, type, shape, axis + 1 == shape.size() ? first.common_run(run) : run,
          [&builder, a, b, axis, first](const Coords& at, uint32_t count) {
            const Var values = builder.var(pack(std::vector(count, builder.constant(a.type(), 0))));
            const auto take = [&](const Source& part, Expr start) {
              Coords within = at;
              within[axis] = at[axis] - start;
              values.set(pack(part.load(within, count)));
            };
            builder.if_(at[axis] < first.value, [&] { take(a, 0); }, [&] { take(b, first.value); });
            return Codes{unpack(values.get())};
          }};
}

void add_concat(Entries& ops) {
  ops.add({
      .id = "tensor.concat",
      .summary = "Joins two tensors along an axis",
      .inputs = {{"a", "any tensor"}, {"b", "shaped as a on the other axes"}},
      .attributes = {{"axis", "negative counts from the last", "0"}},
      .infer = infer_concat,
      .value = concat,
  });
}

}  // namespace heddle::ops::views
