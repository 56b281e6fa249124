// Joining tensors, along an axis that they have or a new one.
#include <algorithm>
#include <numeric>

#include "views/views.hpp"

namespace heddle::ops::views {

/// Whether the operands' blocks can be laid side by side as they are. `depth` counts the output's
/// axes from the last.
bool joins_blocks(const OpCall& call, size_t depth, bool adds_axis) {
  const TensorType& a = call.input("a");
  const auto is_like_a = [&](const auto& input) { return input.second.element == a.element; };
  if (a.element.format() == nullptr || call.attributes.has("dtype") || a.rank() < 2 ||
      !std::ranges::all_of(call.inputs, is_like_a))
    return false;
  return std::ranges::all_of(planes_of(a.element), [&](const Plane& plane) {
    if (plane.single) return false;
    if (adds_axis) return depth >= std::max<size_t>(plane.block.size(), plane.transposed ? 2 : 1);
    const uint32_t block = block_on(plane, depth);
    // Entries of `g_idx` count from their own first group.
    if (block == Plane::kWhole || (depth == 0 && plane.suffix == ".g_idx")) return false;
    return std::all_of(call.inputs.begin(), std::prev(call.inputs.end()), [&](const auto& input) {
      return input.second.dim(-1 - int(depth)).divisor() % block == 0;
    });
  });
}

std::vector<TensorType> infer_join(const OpCall& call, Constraints& needs, bool adds_axis) {
  const TensorType& a = call.input("a");
  const size_t joined = axis_of(call.attributes, a.rank() + (adds_axis ? 1 : 0));
  const std::string would_fit = to_string(a.shape) + ", as 'a' is" +
                                (adds_axis ? "" : fmt::format(", on every axis but {}", joined));
  Shape shape = a.shape;
  Dim length = 0;
  for (const auto& [name, type] : call.inputs) {
    if (is_float(a.element.scalar())) {
      require_floats(call, name);
    } else {
      require(type.element == a.element, call, name, to_string(a.element) + ", as 'a' is");
    }
    require(type.rank() == a.rank(), call, name, would_fit);
    for (size_t axis = 0; axis < a.rank(); ++axis) {
      if (adds_axis || axis != joined)
        needs.require(equal(a.shape[axis], type.shape[axis]), name, would_fit);
      if (!type.shape[axis].is_named()) shape[axis] = type.shape[axis];
    }
    length = length + (adds_axis ? 1 : type.shape[joined]);
  }
  if (adds_axis) shape.insert(shape.begin() + std::ptrdiff_t(joined), 1);
  shape[joined] = length;
  return {
      {joins_blocks(call, shape.size() - 1 - joined, adds_axis) ? a.element : a.element.scalar(),
       shape}};
}

Source with_new_axis(const Source& x, size_t axis) {
  Extents shape = x.shape();
  shape.insert(shape.begin() + std::ptrdiff_t(axis), Extent::of(x.builder(), 1));
  const auto map = [axis](Coords at) {
    at.erase(at.begin() + std::ptrdiff_t(axis));
    return at;
  };
  return x.view(shape, map, axis < x.shape().size());
}

Source one_after_another(const Source& a, const Source& b, size_t axis) {
  Builder& builder = a.builder();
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
  return {builder, a.type(), shape, axis + 1 == shape.size() ? first.common_run(run) : run,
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

Source halves_joined(std::span<const Source> parts, size_t axis) {
  if (parts.size() == 1) return parts[0];
  const Source first = halves_joined(parts.first(parts.size() / 2), axis);
  return one_after_another(first, halves_joined(parts.subspan(parts.size() / 2), axis), axis);
}

Source join(const Named<Source>& inputs, const Attributes& attributes, bool adds_axis) {
  const Source& a = inputs.at("a");
  const size_t axis = axis_of(attributes, a.shape().size() + (adds_axis ? 1 : 0));
  std::vector<Source> parts;
  for (const auto& [name, given] : inputs) {
    const Source part = given.as(is_float(a.type()) ? f32 : a.type());
    parts.push_back(adds_axis ? with_new_axis(part, axis) : part);
  }
  return halves_joined(parts, axis);
}

/// Copies one operand's planes to their places in the output's.
Program copy_blocks(const BuildContext& context, const std::string& id, const std::string& operand,
                    bool adds_axis) {
  const OpCall& call = context.call;
  const size_t rank = call.outputs[0].rank();
  const size_t joined = axis_of(call.attributes, rank);
  Builder builder(id);
  const std::vector<Source> from = plane_sources(context.planes(builder, operand, Access::read));
  const std::vector<Sink> to = plane_sinks(context.planes(builder, "y", Access::write));
  Expr start = builder.constant(u32, 0);
  for (auto earlier = call.inputs.begin(); earlier->first != operand; ++earlier)
    start = start + Extent::of(builder, adds_axis ? 1 : earlier->second.shape[joined]).value;
  const std::vector<Plane> planes = planes_of(call.outputs[0].element);
  for (size_t i = 0; i < planes.size(); ++i) {
    const size_t axis = stored_axis(planes[i], joined, rank);
    const Expr offset = start / block_on(planes[i], rank - 1 - joined) *
                        (axis + 1 == rank ? planes[i].elements_per_block : 1);
    const Source part = adds_axis ? with_new_axis(from[i], axis) : from[i];
    const auto place = [axis, offset](Coords at) {
      at[axis] = at[axis] + offset;
      return at;
    };
    copy(part, to[i].view(part.shape(), place, axis + 1 < rank));
  }
  return builder.finish();
}

OpEntry join_op(const std::string& id, std::string summary, bool adds_axis) {
  OpEntry op{
      .id = id,
      .summary = std::move(summary),
      .inputs = {{"a", "any tensor"}},
      .attributes = {{"axis", "negative counts from the last", "0"}},
      .infer = [adds_axis](const OpCall& call,
                           Constraints& needs) { return infer_join(call, needs, adds_axis); },
      .value = [adds_axis](
                   const Named<Source>& inputs,
                   const Attributes& attributes) { return join(inputs, attributes, adds_axis); },
      .build =
          [id, adds_axis](const BuildContext& context) {
            std::vector<Program> programs;
            for (const auto& input : context.call.inputs)
              programs.push_back(copy_blocks(context, id, input.first, adds_axis));
            return programs;
          },
      .joined_by = "tensor.concat",
  };
  for (const char* name : {"b", "c", "d", "e", "f", "g", "h"})
    op.inputs.push_back({name, adds_axis ? "shaped as a" : "shaped as a on the other axes", true});
  return op;
}

void add_concat(Entries& ops) {
  ops.add(join_op("tensor.concat", "Joins tensors along an axis, in their format if they share one",
                  false));
  ops.add(join_op("tensor.stack",
                  "Joins tensors along a new axis, in their format if they share one", true));
}

}  // namespace heddle::ops::views
