// Fusion of what is cheap enough to compute again for each op that reads it.
#include <algorithm>
#include <set>

#include "fusion/blocks.hpp"
#include "fusion/fusion.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "passes/passes.hpp"

namespace heddle::detail::inline graph {
namespace {

class Copier : GraphEditor {
 public:
  Copier(Graph& graph, PassContext& context, Fusing what, std::vector<std::string>& notes)
      : GraphEditor(graph, context),
        what_(what),
        notes_(notes),
        rules_(graph, types_, uses_),
        fresh_(graph),
        next_block_(unused_block(graph)) {}

  bool run() {
    const std::vector<std::vector<size_t>> runs = runs_of(graph_);
    for (const std::vector<size_t>& run : runs) {
      // Decoding is worth taking out of a block that `fuse-elementwise` has made of it.
      const bool is_loose =
          graph_.nodes[run[0]].block == 0 || (what_ == Fusing::decoders && !has_kernels(run));
      is_loose_.insert(is_loose_.end(), run.size(), is_loose);
    }
    for (size_t node = 0; node < graph_.nodes.size(); ++node) cheap_.push_back(is_cheap(node));
    std::vector<std::set<size_t>> copies;
    for (const std::vector<size_t>& run : runs) copies.push_back(worth_copying(run));
    if (std::ranges::all_of(copies, &std::set<size_t>::empty)) return false;
    for (size_t i = 0; i < runs.size(); ++i) add(runs[i], copies[i]);
    graph_.nodes = std::move(nodes_);
    std::unordered_set<std::string> copied;
    for (const auto& [copy, original] : originals_) copied.insert(original);
    remove_orphans(graph_, context_.registry, copied);
    // The first copy of a value that has gone takes its name.
    for (const Graph::Node& node : graph_.nodes) copied.erase(node.results[0]);
    std::unordered_map<std::string, std::string> names;
    for (const auto& [copy, original] : originals_) {
      if (copied.erase(original) != 0) names[copy] = original;
    }
    rename_values(graph_, names);
    return true;
  }

 private:
  bool has_kernels(const std::vector<size_t>& run) const {
    return std::ranges::any_of(run, [&](size_t node) { return bool(types_.node(node).op->build); });
  }

  bool is_free(size_t node) const {
    return node != Uses::kNoNode && types_.node(node).op->value && is_loose_[node] &&
           !graph_.nodes[node].is_const;
  }

  /// The node that makes the operand of a view, if nothing else needs that.
  size_t private_maker(size_t view) const {
    if (view == Uses::kNoNode || !types_.node(view).op->scatter) return Uses::kNoNode;
    const Graph::Operand& operand = graph_.nodes[view].operands.begin()->second;
    const bool is_private = !operand.is_number() && uses_[operand.value].users.size() == 1 &&
                            !uses_[operand.value].is_output;
    return is_private ? maker_of(operand) : Uses::kNoNode;
  }

  /// A reshape of a transpose has no strides, so its readers would lose their plain rows. The op
  /// that makes the values can write them in that order for nothing, as attention does its heads.
  bool is_left_to_maker(size_t reshape) const {
    const size_t transpose = private_maker(reshape);
    const size_t maker = private_maker(transpose);
    return maker != Uses::kNoNode && types_.node(maker).op->build &&
           !graph_.nodes[maker].is_const && kind_of(types_, transpose) == OpKind::transpose &&
           kind_of(types_, reshape) != OpKind::transpose;
  }

  /// A view; or an expression over a format and other weights, which is smaller than its values.
  bool is_cheap(size_t node) const {
    if (!is_free(node)) return false;
    if (what_ == Fusing::everything) return rules_.is_view(node) && !is_left_to_maker(node);
    const double size = bytes_at_bounds({f32, types_.node(node).call.outputs[0].shape});
    bool decodes = false;
    for (const auto& [name, operand] : graph_.nodes[node].operands) {
      const TensorType& type = types_.node(node).call.input(name);
      const size_t maker = maker_of(operand);
      const bool is_decoded =
          type.element.format() != nullptr || (maker != Uses::kNoNode && cheap_[maker]);
      const bool is_activation = maker != Uses::kNoNode && types_.node(maker).op->build &&
                                 !graph_.nodes[maker].is_const &&
                                 bytes_at_bounds({f32, type.shape}) >= size;
      if (is_activation && !is_decoded) return false;
      decodes |= is_decoded;
    }
    return decodes;
  }

  /// What makes a value from what is in memory anyway. It stops once that is too much for a block.
  void collect(size_t node, size_t reader, std::set<size_t>& nodes) const {
    const bool is_fresh = std::ranges::all_of(graph_.nodes[node].operands, [&](const auto& entry) {
      return !changes_between(entry.second.value, node, reader);
    });
    if (!is_fresh || nodes.size() > BlockRules::kMostNodes || !nodes.insert(node).second) return;
    for (const auto& [name, operand] : graph_.nodes[node].operands) {
      const size_t maker = maker_of(operand);
      if (is_free(maker) && (cheap_[maker] || what_ == Fusing::decoders))
        collect(maker, reader, nodes);
    }
  }

  std::set<size_t> worth_copying(const std::vector<size_t>& run) {
    std::set<size_t> chosen;
    if (!has_kernels(run) || graph_.nodes[run[0]].is_const) return chosen;
    for (const size_t node : run) {
      for (const auto& [name, operand] : graph_.nodes[node].operands) {
        const size_t maker = maker_of(operand);
        if (maker == Uses::kNoNode || !cheap_[maker]) continue;
        std::set<size_t> more = chosen;
        collect(maker, run[0], more);
        if (const std::string problem = check(more, run); !problem.empty()) {
          notes_.push_back(fmt::format("'{}' is not fused into '{}': {}", operand.value,
                                       graph_.nodes[node].results[0], problem));
        } else {
          chosen = std::move(more);
        }
      }
    }
    return chosen;
  }

  std::string check(const std::set<size_t>& copies, const std::vector<size_t>& run) {
    std::vector<size_t> nodes(copies.begin(), copies.end());
    nodes.insert(nodes.end(), run.begin(), run.end());
    Block block = rules_.examine(nodes);
    if (!block.problem.empty()) return block.problem;
    for (const std::string& value : block.stored) {
      if (!copies.contains(uses_[value].maker)) block.inputs.push_back(value);
    }
    return check_buffers(context_.target, types_, block.inputs, true);
  }

  void add(const std::vector<size_t>& run, const std::set<size_t>& copies) {
    const uint32_t block = copies.empty() ? graph_.nodes[run[0]].block : next_block_++;
    std::unordered_map<std::string, std::string> names;
    const auto append = [&](size_t index) -> Graph::Node& {
      Graph::Node& node = nodes_.emplace_back(graph_.nodes[index]);
      node.block = block;
      for (auto& [name, operand] : node.operands) {
        if (names.contains(operand.value)) operand.value = names[operand.value];
      }
      return node;
    };
    for (const size_t index : copies) {
      std::string& result = append(index).results[0];
      originals_.emplace_back(names[result] = fresh_(result), result);
      result = originals_.back().first;
    }
    for (const size_t index : run) append(index);
  }

  Fusing what_;
  std::vector<std::string>& notes_;
  BlockRules rules_;
  FreshNames fresh_;
  uint32_t next_block_;
  std::vector<bool> is_loose_, cheap_;
  std::vector<Graph::Node> nodes_;
  std::vector<std::pair<std::string, std::string>> originals_;  ///< Each after its copy's name.
};

}  // namespace

bool copy_into_readers(Graph& graph, PassContext& context, Fusing what,
                       std::vector<std::string>& notes) {
  return Copier(graph, context, what, notes).run();
}

}  // namespace heddle::detail::inline graph
