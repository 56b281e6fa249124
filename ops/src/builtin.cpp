#include "builtin.hpp"

#include <algorithm>

#include "heddle/ops/ops.hpp"
#include "second_cases.hpp"

namespace heddle {

Registry builtin_ops() {
  using namespace detail;
  Registry registry;
  const auto add = [&](OpEntry op) { registry.add(with_second_cases(std::move(op))); };
  for (const auto make :
       {int8_pack_op, int8_unpack_op, quantize_op, dequantize_op, assemble_op, matmul_op, linear_op,
        softmax_op, attention_op, flash_attention_op, multi_head_attention_op, paged_attention_op,
        cache_write_op, rope_op, embedding_op, conv1d_op, conv2d_op}) {
    add(with_named_format_cases(make()));
  }
  for (const auto make : {linear_pair_op, linear_triple_op, gated_linear_op, expert_linear_op})
    add(make());
  for (const auto make : {reshape_op, transpose_op, slice_op, concat_op, top_k_op}) add(make());
  for (const auto make : {unary_ops, binary_ops, reduction_ops, norm_ops}) {
    for (OpEntry& op : make()) add(std::move(op));
  }
  return registry;
}

namespace detail::inline ops {

void require(bool holds, const OpCall& call, std::string_view operand, std::string_view would_fit) {
  Constraints{call}.require(holds, operand, would_fit);
}

void require_floats(const OpCall& call, std::string_view operand) {
  require(is_float(call.input(operand).element.scalar()), call, operand,
          "f32, f16, bf16 or a quantised format");
}

void require_vector(Constraints& needs, std::string_view operand, Scalar type, const Dim& size,
                    std::string_view meaning) {
  if (!needs.call.has(operand)) return;
  const std::string would_fit = fmt::format("{}[{}], {}", type, to_string(size), meaning);
  needs.require(needs.call.input(operand).element == type, operand, would_fit);
  needs.require_shape(operand, {size}, would_fit);
}

size_t axis_of(const Attributes& attributes, size_t rank) {
  const int64_t axis = attributes.integer("axis");
  const auto axes = int64_t(rank);
  if (rank == 0) reject("it needs a tensor with at least one axis");
  if (axis < -axes || axis >= axes)
    reject("axis is {}, and for {} axes must be from {} to {}", axis, axes, -axes, axes - 1);
  return size_t(axis < 0 ? axis + axes : axis);
}

int64_t planned_count(std::span<const Dim> dims) {
  double count = 1;
  for (const Dim& dim : dims) count *= double(dim.size);
  return int64_t(std::min(count, double(kMaxDim)));
}

int64_t broadcast_index(const Shape& from, const Shape& to, int64_t index) {
  int64_t found = 0;
  int64_t stride = 1;
  for (auto source = from.rbegin(), target = to.rbegin(); source != from.rend();
       ++source, ++target) {
    if (source->size != 1) found += index % target->size * stride;
    stride *= source->size;
    index /= target->size;
  }
  return found;
}

}  // namespace detail::inline ops
}  // namespace heddle
