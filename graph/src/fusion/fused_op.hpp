#pragma once

#include "fusion/blocks.hpp"
#include "heddle/graph/detail/steps.hpp"

namespace heddle::detail::inline graph {

/// A block cut loose from its graph. Its values go by the names that its kernels give them, so
/// equal blocks are equal wherever they stand.
struct Fused {
  struct Node {
    std::shared_ptr<const OpEntry> op;
    OpCall call;
    Named<Graph::Operand> operands;
    std::vector<std::string> results;
  };

  std::vector<Node> nodes;
  size_t anchor = Uses::kNoNode;
  Named<TensorType> types;
  std::vector<std::string> inputs, stored, apart;
  Named<std::string> frames;  ///< As in `Block`.
};

/// The op that runs the block. It has no `infer`: it serves only `fused_call`.
OpEntry fused_op(const std::shared_ptr<const Fused>& fused);
OpCall fused_call(Fused fused);

}  // namespace heddle::detail::inline graph
