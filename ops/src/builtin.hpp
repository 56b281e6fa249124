// The built-in ops' entries, and what their definitions share.
#pragma once

#include <cmath>
#include <string_view>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/registry/op.hpp"

namespace heddle::detail::inline ops {

OpEntry int8_pack_op();
OpEntry int8_unpack_op();
OpEntry quantize_op();
OpEntry dequantize_op();
OpEntry assemble_op();
OpEntry matmul_op();
OpEntry linear_op();
OpEntry linear_pair_op();
OpEntry linear_triple_op();
OpEntry gated_linear_op();
OpEntry expert_linear_op();
OpEntry softmax_op();
OpEntry attention_op();
OpEntry flash_attention_op();
OpEntry multi_head_attention_op();
OpEntry paged_attention_op();
OpEntry cache_write_op();
OpEntry rope_op();
OpEntry embedding_op();
OpEntry conv1d_op();
OpEntry conv2d_op();
OpEntry reshape_op();
OpEntry transpose_op();
OpEntry slice_op();
OpEntry concat_op();
OpEntry top_k_op();
std::vector<OpEntry> norm_ops();
std::vector<OpEntry> reduction_ops();
std::vector<OpEntry> unary_ops();
std::vector<OpEntry> binary_ops();
/// Adds the op's cases of the named formats, if there are any.
OpEntry with_named_format_cases(OpEntry op);

inline constexpr double kInfinity = HUGE_VAL;

/// Fails with the operand's name and type, and what would fit.
void require(bool holds, const OpCall& call, std::string_view operand, std::string_view would_fit);
/// Requires floats, plain or in a format.
void require_floats(const OpCall& call, std::string_view operand);
/// Of an operand that may be absent.
void require_vector(Constraints& needs, std::string_view operand, Scalar type, const Dim& size,
                    std::string_view meaning);
/// The attribute `axis`, counted from the first.
size_t axis_of(const Attributes& attributes, size_t rank);

inline bool is_fast(const OpCall& call) { return call.precision() == Precision::fast; }
/// The product of the sizes that schedules plan for.
int64_t planned_count(std::span<const Dim> dims);

/// For host references: where element `index` of `to` comes from in `from`, which broadcasts to it.
int64_t broadcast_index(const Shape& from, const Shape& to, int64_t index);

}  // namespace heddle::detail::inline ops
