#include "graphs/segments.hpp"

#include <algorithm>
#include <map>
#include <ranges>

#include "ggml-backend.h"
#include "ggml-impl.h"
#include "graphs/carving.hpp"

namespace heddle::llama {
namespace {

/// ggml gives one address to many tensors in turn, so only views of one root can meet.
bool meets_any(const Node& view, const std::vector<const Node*>& others) {
  return std::ranges::any_of(others, [&](const Node* other) {
    return &root_of(*other) == &root_of(view) && share_bytes(*other, view);
  });
}

/// A segment that still takes nodes.
class OpenSegment {
 public:
  bool can_take(const Node& node) const {
    if (meets_any(node, written_)) return false;
    if (!fills_root(node) && makers_.contains(&root_of(node))) return false;
    // Other writes go to a copy if they must, but rows are set in place.
    if (node.op == GGML_OP_SET_ROWS && meets_any(node, read_)) return false;
    return std::ranges::all_of(operands_of(node), [&](const Node* operand) {
      const auto maker = makers_.find(&root_of(*operand));
      if (maker == makers_.end()) return !meets_any(*operand, written_);
      return ggml_is_empty(operand) || carve(*maker->second, *operand, *operand).has_value();
    });
  }

  void take(const Node& node) {
    nodes.push_back(&node);
    std::ranges::copy(operands_of(node), std::back_inserter(read_));
    if (fills_root(node)) makers_[&root_of(node)] = &node;
    if (!fills_root(node)) written_.push_back(&node);
  }

  /// Takes out a rope that nothing here reads. In the next segment it fuses into attention.
  const Node* give_up_rope(const CutGraph& graph) {
    for (auto rope = nodes.begin(); rope != nodes.end(); ++rope) {
      if ((*rope)->op != GGML_OP_ROPE || (*rope)->view_src != nullptr || meets_any(**rope, read_))
        continue;
      const std::vector<const Node*> operands = operands_of(**rope);
      const auto spoils = [&](const Node* later) {
        return &root_of(*later) == *rope || std::ranges::any_of(operands, [&](const Node* operand) {
          const bool are_shared =
              !graph.is_private(root_of(*later)) && !graph.is_private(root_of(*operand));
          return &root_of(*later) == &root_of(*operand) ||
                 (are_shared && share_bytes(root_of(*later), *operand));
        });
      };
      if (std::any_of(rope + 1, nodes.end(), spoils)) continue;
      const Node* found = *rope;
      nodes.erase(rope);
      return found;
    }
    return nullptr;
  }

  std::vector<const Node*> nodes;

 private:
  std::unordered_map<const Node*, const Node*> makers_;  ///< By root.
  std::vector<const Node*> read_, written_;
};

const Node* mask_of(const Node& node) {
  return node.op == GGML_OP_FLASH_ATTN_EXT ? node.src[3]
         : node.op == GGML_OP_SOFT_MAX     ? node.src[1]
                                           : nullptr;
}

}  // namespace

CutGraph::CutGraph(const ggml_cgraph& graph) {
  std::vector<const Node*> nodes;
  for (const Node* node : std::span(graph.nodes, graph.n_nodes)) {
    if (computes(*node) && (node->flags & GGML_TENSOR_FLAG_COMPUTE) != 0) nodes.push_back(node);
  }
  if (nodes.empty()) return;
  find_private(graph, nodes);
  find_roles(nodes);
  find_varying(nodes);
  OpenSegment open;
  for (const Node* node : nodes) {
    while (!open.can_take(*node)) {
      const Node* rope = open.nodes.size() > 1 ? open.give_up_rope(*this) : nullptr;
      segments.push_back({std::exchange(open, {}).nodes});
      if (rope != nullptr) open.take(*rope);
    }
    open.take(*node);
  }
  segments.push_back({open.nodes});
  find_kept();
}

void CutGraph::find_private(const ggml_cgraph& graph, const std::vector<const Node*>& nodes) {
  private_.insert(nodes.begin(), nodes.end());
  std::unordered_map<const Node*, int32_t> uses;
  for (const Node* node : std::span(graph.nodes, graph.n_nodes)) {
    for (const Node* source : node->src) ++uses[source];
  }
  for (int i = 0; i < graph.n_nodes; ++i) {
    const Node* node = graph.nodes[i];
    // The result of a cast is its own second source.
    const bool is_end = uses[node] == (node->src[1] == node ? 1 : 0);
    if (is_end || uses[node] != ggml_node_get_use_count(&graph, i) ||
        (node->flags & GGML_TENSOR_FLAG_OUTPUT) != 0)
      private_.erase(&root_of(*node));
  }
  if (graph.uid != 0) return;
  // This may be a piece that ends where a callback looks, as llama-imatrix's does, at operands.
  const Node& last = *graph.nodes[graph.n_nodes - 1];
  for (const Node* operand : operands_of(last)) {
    if (!share_bytes(root_of(*operand), root_of(last))) private_.erase(&root_of(*operand));
  }
}

void CutGraph::find_kept() {
  for (size_t i = 0; i < segments.size(); ++i) {
    for (const Node* node : segments[i].nodes) {
      last_use_[&root_of(*node)] = i;
      for (const Node* operand : operands_of(*node)) last_use_[&root_of(*operand)] = i;
    }
  }
  for (size_t i = 0; i < segments.size(); ++i) {
    for (const Node* node : segments[i].nodes) {
      const Node& root = root_of(*node);
      if (fills_root(*node) && (!is_private(root) || is_used_after(root, i)))
        segments[i].kept.insert(&root);
    }
  }
}

void CutGraph::find_roles(const std::vector<const Node*>& nodes) {
  for (const Node* node : nodes) {
    for (const Node* mask = mask_of(*node); mask != nullptr;
         mask = mask->op == GGML_OP_CPY ? mask->src[0] : nullptr)
      roles_[&root_of(*mask)] = Role::mask;
    if (node->op == GGML_OP_SSM_CONV) roles_[&root_of(*node->src[0])] = Role::history;
    // Weights that stay on the host come as a copy, which each graph writes again.
    const bool multiplies = node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID;
    if (multiplies && node->src[0]->op == GGML_OP_NONE) roles_[node->src[0]] = Role::stored;
  }
}

void CutGraph::find_varying(const std::vector<const Node*>& nodes) {
  const auto take_batch = [&](int64_t sequences, int64_t tokens) {
    varying.sizes.insert({sequences, tokens});
    varying.sequences = sequences;
    varying.tokens = tokens;
  };
  for (const Node* node : nodes) {
    const Node* mask = mask_of(*node);
    if (mask != nullptr && role_of(*mask) != Role::stored) take_batch(mask->ne[3], mask->ne[1]);
    if (node->op != GGML_OP_SSM_CONV) continue;
    take_batch(node->ne[2], node->ne[1]);
    varying.past = node->src[0]->ne[0] - node->ne[1];
  }
  const std::unordered_set made(nodes.begin(), nodes.end());
  for (const Node* node : nodes) {
    for (const Node* operand : operands_of(*node)) {
      const Node& root = root_of(*operand);
      if (made.contains(&root) || role_of(root) != Role::activations) continue;
      // One row of floats is one token, but one row of indices is several.
      const int axis = ggml_n_dims(&root) - 1;
      if (axis > 0 || root.type == GGML_TYPE_I32 || root.type == GGML_TYPE_I64)
        varying.sizes.insert(axis > 0 ? root.ne[axis] : operand->ne[0]);
    }
  }
  std::erase_if(varying.sizes, [](int64_t size) { return size < 2; });
}

bool CutGraph::is_used_after(const Node& root, size_t segment) const {
  return last_use_.at(&root) > segment;
}

Role CutGraph::role_of(const Node& tensor) const {
  const Node& root = root_of(tensor);
  if (root.buffer == nullptr) return Role::weights;
  switch (ggml_backend_buffer_get_usage(root.buffer)) {
    case GGML_BACKEND_BUFFER_USAGE_WEIGHTS: return Role::weights;
    case GGML_BACKEND_BUFFER_USAGE_COMPUTE:
      return roles_.contains(&root) ? roles_.at(&root) : Role::activations;
    default: return Role::stored;
  }
}

std::string CutGraph::key_of(const Segment& segment) const {
  std::string key;
  for (const int64_t size : varying.sizes) append(key, size);
  append(key, std::array{int64_t{0}, varying.sequences, varying.tokens, varying.past});
  std::unordered_set<const Node*> filled;
  // Only whether they are the same matters of places in memory, so each layer's weights are alike.
  std::map<std::pair<const Node*, size_t>, size_t> places;
  const auto add_place = [&](const Node& tensor) {
    const Node* root = &root_of(tensor);
    const bool is_value = filled.contains(root);
    const auto place = places.try_emplace({root, is_value ? 0 : tensor.view_offs}, places.size());
    append(key, std::array{place.first->second, is_value ? tensor.view_offs : SIZE_MAX});
    append(key, role_of(tensor));
    append(key, tensor.view_src != nullptr);
  };
  for (const Node* node : segment.nodes) {
    describe(*node, key);
    for (const Node* operand : operands_of(*node)) add_place(*operand);
    add_place(*node);
    append(key, segment.kept.contains(&root_of(*node)));
    if (fills_root(*node)) filled.insert(&root_of(*node));
  }
  return key;
}

}  // namespace heddle::llama
