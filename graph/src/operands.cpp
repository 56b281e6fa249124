#include "heddle/graph/detail/operands.hpp"

#include <algorithm>
#include <numeric>

#include "heddle/ir/detail/draft.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/registry/detail/planes.hpp"
#include "heddle/tensor/detail/plane_sizes.hpp"

namespace heddle::detail::inline graph {
namespace {

class MemoryOperands final : public BuildContext {
 public:
  MemoryOperands(const OpEntry& op, const OpCall& op_call, const Target& for_target,
                 const Schedule& chosen, const Layouts& layouts)
      : BuildContext(op_call, for_target, chosen),
        outputs_(op.outputs_for(op_call.attributes)),
        layouts_(layouts) {}

  Source source(Builder& builder, std::string_view input) const override {
    const TensorType& type = call.input(input);
    const Extents shape = extents_of(builder, type.shape);
    return Source::stored(type.element, shape, planes(builder, input, Access::read));
  }

  Sink sink(Builder& builder, std::string_view output) const override {
    const TensorType& type = type_of(output);
    if (type.element.format() != nullptr)
      reject("'{}' is {}, so it is written through its planes", output, to_string(type));
    const Extents shape = extents_of(builder, type.shape);
    return Sink::stored(shape, planes(builder, output, Access::write)[0]);
  }

  std::vector<PlaneMemory> planes(Builder& builder, std::string_view operand,
                                  Access access) const override {
    if (access != Access::read && std::ranges::count(outputs_, operand) == 0)
      reject("'{}' is not an output", operand);
    const TensorType& type = type_of(operand);
    std::vector<Expr> sizes;
    for (const Extent& extent : extents_of(builder, type.shape)) sizes.push_back(extent.value);
    std::vector<PlaneMemory> all;
    for (const Plane& plane : planes_of(type.element)) {
      all.push_back(declare(builder, std::string(operand) + plane.suffix, access, plane.type,
                            plane_sizes(plane, sizes, builder.constant(u32, 1))));
    }
    return all;
  }

 private:
  const TensorType& type_of(std::string_view operand) const {
    const auto output = std::ranges::find(outputs_, operand);
    return output != outputs_.end() ? call.outputs[output - outputs_.begin()] : call.input(operand);
  }

  static Expr stride(Builder& builder, const std::string& name, size_t axis,
                     const PlaneLayout& layout) {
    return layout.fixed_strides.empty()
               ? builder.param({stride_param(name, axis), u32, layout.stride_multiple})
               : builder.constant(layout.fixed_strides[axis] > UINT32_MAX ? i64 : u32,
                                  layout.fixed_strides[axis]);
  }

  static uint32_t wide_axes(Scalar type, const std::vector<Expr>& shape,
                            const PlaneLayout& layout) {
    std::optional<View> largest = largest_array(type, shape);
    if (!largest || (layout.stride_multiple != 0 && layout.fixed_strides.empty()))
      return layout.wide_axes;
    std::ranges::copy(layout.fixed_strides, largest->strides.begin());
    return std::max(layout.wide_axes, wide_axes_of(*largest));
  }

  PlaneMemory declare(Builder& builder, const std::string& name, Access access, Scalar type,
                      const std::vector<Expr>& shape) const {
    const PlaneLayout layout = layouts_.contains(name) ? layouts_.at(name) : PlaneLayout{};
    std::vector<Expr> given;
    while (layout.stride_multiple != 0 && given.size() + 1 < shape.size())
      given.push_back(stride(builder, name, given.size(), layout));
    auto [strides, count] = address_plane(builder, shape, wide_axes(type, shape, layout), given);
    // A view with gaps may be empty at some sizes, and then it spans nothing.
    for (size_t axis = 0; layout.stride_multiple != 0 && axis < shape.size(); ++axis)
      count = count * min(shape[axis], 1);
    // An operand that is updated in place is asked for twice.
    std::vector<BufferDecl>& declared = Draft::of(builder).program.buffers;
    if (const auto found = std::ranges::find(declared, name, &BufferDecl::name);
        found != declared.end()) {
      if (found->access != access) found->access = Access::read_write;
      return {Memory(builder, uint32_t(found - declared.begin())), strides, shape};
    }
    const Memory memory = builder.storage(name, access, type, count).aligned(layout.alignment);
    declaration_of(memory).bindings = layout.bindings;
    return {memory, strides, shape};
  }

  std::vector<std::string> outputs_;
  const Layouts& layouts_;
};

}  // namespace

std::string stride_param(std::string_view buffer, size_t axis) {
  return fmt::format("{}.stride{}", buffer, axis);
}

std::vector<OperandPlane> operand_planes(const OpEntry& op, const OpCall& call) {
  std::vector<OperandPlane> all;
  const auto add = [&](const std::string& name, const TensorType& type,
                       std::optional<size_t> output) {
    size_t index = 0;
    for (const Plane& plane : planes_of(type.element))
      all.push_back({name + plane.suffix, name, index++, output,
                     plane.elements_per_block * size_of(plane.type)});
  };
  for (const auto& [name, type] : call.inputs) add(name, type, std::nullopt);
  const std::vector<std::string> outputs = op.outputs_for(call.attributes);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!call.has(outputs[i])) add(outputs[i], call.outputs[i], i);
  }
  return all;
}

Shape named_dims(const OpCall& call) {
  Shape dims;
  const auto add = [&](const Dim& dim) {
    if (dim.is_named() && std::ranges::count(dims, dim) == 0) dims.push_back(dim);
  };
  for (const auto& [name, dim] : call.attributes.dims) add(dim);
  for (const auto& [name, type] : call.inputs) std::ranges::for_each(type.shape, add);
  for (const TensorType& type : call.outputs) std::ranges::for_each(type.shape, add);
  return dims;
}

void for_each_named(OpCall& call, const std::function<void(Dim&)>& change) {
  const auto visit = [&](Dim& dim) {
    if (dim.is_named()) change(dim);
  };
  for (auto& input : call.inputs) std::ranges::for_each(input.second.shape, visit);
  for (TensorType& output : call.outputs) std::ranges::for_each(output.shape, visit);
  for (auto& [name, dim] : call.attributes.dims) visit(dim);
}

PlaneLayout PlaneLayout::of(const Tensor::PlaneView& plane) {
  const View& view = plane.view;
  if (view.count() == 0) return {};
  const uint32_t size = size_of(view.type);
  PlaneLayout layout{uint32_t(std::gcd(plane.buffer.offset() + uint64_t(view.offset) * size, 16))};
  if (view.is_contiguous()) return layout;
  layout.stride_multiple = 16 / size;
  for (size_t axis = 0; axis + 1 < view.shape.size(); ++axis) {
    if (view.shape[axis] > 1)
      layout.stride_multiple = uint32_t(std::gcd(view.strides[axis], layout.stride_multiple));
  }
  return layout;
}

std::vector<Constraint> addressing_limits(const OpEntry& op, const OpCall& call) {
  std::vector<Constraint> limits;
  const auto add = [&](const std::string& name, const TensorType& type) {
    Condition fits = true;
    for (const Plane& plane : planes_of(type.element)) {
      const Dim bytes = product(plane_shape(plane, type.shape)) * size_of(plane.type);
      fits = fits && at_most(bytes, int64_t{1} << 40);
    }
    if (fits.always()) return;
    limits.push_back({fits, fmt::format("'{}' is {}, and an operand holds at most 1 TiB", name,
                                        to_string(type))});
  };
  for (const auto& [name, type] : call.inputs) add(name, type);
  const std::vector<std::string> outputs = op.outputs_for(call.attributes);
  for (size_t i = 0; i < outputs.size(); ++i) add(outputs[i], call.outputs[i]);
  return limits;
}

void check_addressable(const OpEntry& op, const OpCall& call) {
  for (const auto& [condition, otherwise] : addressing_limits(op, call)) {
    if (condition.never()) fail(ErrorKind::unsupported, "{}: {}", op.id, otherwise);
  }
}

std::vector<Program> build(const OpEntry& op, const OpCall& call, const Target& target,
                           const Schedule& schedule, const Layouts& layouts) {
  check_addressable(op, call);
  const MemoryOperands context(op, call, target, schedule, layouts);
  try {
    return op.programs(context);
  } catch (const Error& error) {
    fail(error.kind(), "{}{}: {}", op.id, op.schedules ? ", schedule " + to_string(schedule) : "",
         error.what());
  }
}

}  // namespace heddle::detail::inline graph
