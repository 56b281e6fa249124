// The steps that the two fusion passes are made of. Each says whether it changed the graph, and
// adds to `notes` why it went no further.
#pragma once

#include "heddle/graph/passes.hpp"

namespace heddle::detail::inline graph {

enum class Fusing : uint8_t {
  decoders,  ///< Only into and after ops that read a format.
  everything,
};

/// Gives ops their operands in a format in place of `quant.dequantize` of them, and a matmul
/// `transpose_b` in place of a transpose.
bool fold_into_operands(Graph& graph, PassContext& context, Fusing what);
/// Puts a copy of what makes an operand in the block of the op that reads it, where that is cheaper
/// than reading it from memory: expressions over a format, or with `everything` views.
bool copy_into_readers(Graph& graph, PassContext& context, Fusing what,
                       std::vector<std::string>& notes);
/// Merges nodes and blocks.
bool merge_blocks(Graph& graph, PassContext& context, Fusing what, std::vector<std::string>& notes);

/// Why the target cannot give one kernel these values, or nothing.
std::string check_buffers(const Target& target, const Types& types,
                          const std::vector<std::string>& values, bool has_scratch);

}  // namespace heddle::detail::inline graph
