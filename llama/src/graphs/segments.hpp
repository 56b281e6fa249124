// heddle's graphs pass values, and ggml's also pass through memory: a cache is written by one view
// and read by another. So a graph is cut wherever that happens, which is once in each layer of a
// transformer. Equal layers then give equal segments, which are translated and compiled once.
#pragma once

#include <set>
#include <unordered_map>
#include <unordered_set>

#include "tensors.hpp"

namespace heddle::llama {

struct Segment {
  std::vector<const Node*> nodes;
  /// The roots that it fills and that are needed after it. The rest may be fused away.
  std::unordered_set<const Node*> kept;
};

/// What decides whether a tensor's sizes are built into kernels. `stored` is mostly caches, and
/// `history` is a convolution's input.
enum class Role : uint8_t { weights, stored, activations, mask, history };

/// The sizes that are likely to differ in the next graph. A wrong guess costs only compiling.
struct Varying {
  std::set<int64_t> sizes;
  int64_t sequences = 1, tokens = 1;  ///< A batch has sequences of equal length.
  int64_t past = 0;  ///< The earlier tokens that a convolution puts before each sequence.
};

class CutGraph {
 public:
  explicit CutGraph(const ggml_cgraph& graph);
  /// Of one node, whose tensors need have no memory yet.
  explicit CutGraph(const Node& node) : segments{{{&node}, {&root_of(node)}}} {}

  /// Whether the root is made by this graph, and nothing outside it will look.
  bool is_private(const Node& root) const { return private_.contains(&root); }
  bool is_used_after(const Node& root, size_t segment) const;
  Role role_of(const Node& tensor) const;
  /// Equal for segments that have the same translation.
  std::string key_of(const Segment& segment) const;

  std::vector<Segment> segments;
  Varying varying;

 private:
  void find_private(const ggml_cgraph& graph, const std::vector<const Node*>& nodes);
  void find_kept();
  void find_roles(const std::vector<const Node*>& nodes);
  void find_varying(const std::vector<const Node*>& nodes);

  std::unordered_set<const Node*> private_;
  std::unordered_map<const Node*, Role> roles_;
  std::unordered_map<const Node*, size_t> last_use_;
};

}  // namespace heddle::llama
