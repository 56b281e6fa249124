// Which nodes can run as one op, and the part that each then plays.
#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "heddle/graph/detail/steps.hpp"

namespace heddle::detail::inline graph {

/// At most one node, the anchor, has kernels of its own. Those before it are its sources, and those
/// after it its sinks. With no anchor, the kernel is derived.
struct Block {
  std::vector<size_t> nodes;  ///< In order.
  size_t anchor = Uses::kNoNode;
  std::vector<std::string> inputs;
  std::vector<std::string> stored;  ///< Those that anything outside may need.
  /// For each value that follows from the anchor, the one whose coordinates it shares: a result of
  /// the anchor, or of an op that moves values.
  std::unordered_map<std::string, std::string> frames;
  /// Stored values that the block's main kernel cannot store, and that cost a kernel each.
  std::vector<std::string> apart;
  /// The values that the anchor reads many times, and those that they are made from.
  std::unordered_set<std::string> reread;
  std::string problem;  ///< Why they cannot run as one. If so, the rest may be unfinished.

  bool has_anchor() const { return anchor != Uses::kNoNode; }
};

class BlockRules {
 public:
  /// Building a kernel recurses through a block, and its compile time grows with it.
  static constexpr size_t kMostNodes = 128;

  BlockRules(const Graph& graph, const Types& types, const Uses& uses)
      : graph_(graph), types_(types), uses_(uses) {}

  Block examine(std::vector<size_t> nodes);
  /// For one node, which no rule can refuse.
  Block alone(size_t node) const;
  /// Whether the node, on a contiguous operand, only says where values lie.
  bool is_view(size_t node) const;

 private:
  /// How an op with `value` reads one operand for each value that it gives.
  struct Reading {
    size_t count = 0;
    bool in_place = true;  ///< Only at that value's own coordinates.
  };

  const Named<Reading>& readings(size_t node);
  std::string find_anchor(Block& block) const;
  std::string check_updates(const Block& block) const;
  void find_boundary(Block& block) const;
  std::string follow_anchor(Block& block);
  void find_apart(Block& block) const;
  void find_reread(Block& block) const;
  std::string check_work(const Block& block);

  const Graph& graph_;
  const Types& types_;
  const Uses& uses_;
  std::unordered_map<std::string, Named<Reading>> readings_by_call_;
  std::unordered_map<size_t, const Named<Reading>*> readings_by_node_;
};

/// The graph's nodes in runs: each block, and each other node alone.
std::vector<std::vector<size_t>> runs_of(const Graph& graph);
/// Fails if a block cannot run as one op.
void check_blocks(const Graph& graph, const Types& types, const Uses& uses);
/// The same for two calls only if they are.
std::string call_key(const OpEntry& op, const OpCall& call);

}  // namespace heddle::detail::inline graph
