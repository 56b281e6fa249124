// Recognises attention that is spelled out as matmul, scale, cap, mask, softmax and matmul.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "heddle/graph/passes.hpp"

namespace heddle::detail::inline graph {

struct AttentionPattern {
  /// A value, and the node that reads it.
  struct Read {
    std::string value;
    size_t node = 0;
    std::vector<size_t> order = {};  ///< Of its axes in attention, unless they stay as they are.
  };

  struct Mask {
    enum class Kind : uint8_t { added, true_is_seen, true_is_hidden };

    Read read;
    Kind kind;
    double factor;  ///< What is multiplied in after it.
  };

  /// Every value that is read besides the scores.
  std::vector<Read> reads() const;

  /// If given, a softmax and a matmul follow this value, but it is no scores. The rest is
  /// unfinished.
  std::string stranger;
  Read q, k, v;
  std::vector<Mask> masks;
  std::optional<Read> tensor_scale;  ///< Of one value.
  bool divides_by_it = false;
  double scale = 1;
  double softcap = 0;
  size_t product = 0;         ///< The matmul of q and k.
  std::vector<size_t> inner;  ///< The nodes from there to the last matmul, which is not among them.
};

/// With more keys than this, scores should not be stored.
inline constexpr int64_t kUsualThreshold = 512;

/// The attention that ends at this node. Who else uses the values between is not looked at.
std::optional<AttentionPattern> match_attention(const Graph& graph, const Types& types,
                                                const Uses& uses, size_t last);

}  // namespace heddle::detail::inline graph
