// Recognises attention that is spelled out as matmul, scale, cap, mask, softmax and matmul.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "heddle/graph/passes.hpp"

namespace heddle::detail {

struct AttentionPattern {
  /// A value, and the node that reads it.
  struct Read {
    std::string value;
    size_t node = 0;
    bool is_transposed = false;  ///< Its last two axes are the other way round in attention.
  };

  Read q, k, v;
  std::optional<Read> mask;
  bool mask_hides = false;  ///< It is a `bool` that is true where a key is not seen.
  double scale = 1;
  double softcap = 0;
  size_t product = 0;         ///< The matmul of q and k.
  std::vector<size_t> inner;  ///< The nodes from there to the last matmul, which is not among them.
};

/// The attention that ends at this node. Who else uses the values between is not looked at.
std::optional<AttentionPattern> match_attention(const Graph& graph, const Types& types,
                                                const Uses& uses, size_t last);

}  // namespace heddle::detail
