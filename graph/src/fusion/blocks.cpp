#include "fusion/blocks.hpp"

#include <algorithm>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/scanner.hpp"
#include "passes/passes.hpp"

namespace heddle::detail::inline graph {
namespace {

bool holds(const Block& block, size_t node) {
  return std::ranges::binary_search(block.nodes, node);
}

/// `own` may lack leading axes of `place`.
bool is_same_place(const Coords& own, const Coords& place, const Shape& shape) {
  const size_t lacking = place.size() - own.size();
  for (size_t axis = lacking; axis < shape.size(); ++axis) {
    if (!shape[axis].is(1) && own[axis - lacking].id() != place[axis].id()) return false;
  }
  return true;
}

bool differ_by_leading_ones(Shape shorter, const Shape& longer) {
  if (shorter.size() < longer.size())
    shorter.insert(shorter.begin(), longer.size() - shorter.size(), 1);
  return shorter == longer;
}

}  // namespace

std::optional<DimView> view_through(const OpEntry& op, const OpCall& call, const DimView& x) try {
  if (call.outputs[0].element != Element(x.type)) return std::nullopt;
  std::optional<DimView> y = op.view(call, x);
  if (y && y->count().is(0)) return DimView(y->type, y->shape);
  if (!y || y->shape.empty()) return y;
  if (y->shape.back().most() <= 1) y->strides.back() = 1;
  return y->strides.back().is(1) ? y : std::nullopt;
} catch (const Error&) {
  return std::nullopt;  // Such as a function that takes a `View`, and is given named sizes.
}

std::string call_key(const OpEntry& op, const OpCall& call) {
  std::string key = in_quotes(op.id);
  for (const auto& [name, type] : call.inputs) {
    key += fmt::format(" {}:{}", name, to_string(type));
    for (const Dim& dim : type.shape) key += fmt::format("%{}", dim.multiple_of);
  }
  for (const auto& [name, value] : call.attributes.all())
    key += fmt::format(" {}={}", name, in_quotes(value));
  return key;
}

/// Found by watching the op make one value, so that no op has to declare it, or can do so wrongly.
const Named<BlockRules::Reading>& BlockRules::readings(size_t node) {
  const Named<Reading>*& known = readings_by_node_[node];
  if (known != nullptr) return *known;
  const OpEntry& op = *types_.node(node).op;
  const OpCall& call = types_.node(node).call;
  const auto [entry, is_new] = readings_by_call_.try_emplace(call_key(op, call));
  known = &entry->second;
  if (!is_new) return *known;

  Builder builder(op.id);
  const Shape& shape = call.outputs[0].shape;
  Coords place;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    place.push_back(builder.param(fmt::format("place.{}", axis)));
  Named<Source> operands;
  for (const auto& [name, type] : call.inputs) {
    Reading& reading = entry->second[name];
    reading.in_place = differ_by_leading_ones(type.shape, shape);
    const Scalar scalar = type.element.scalar();
    const auto watch = [&, scalar](const Coords& at) {
      ++reading.count;
      reading.in_place = reading.in_place && is_same_place(at, place, shape);
      return builder.constant(scalar, 0);
    };
    operands.emplace(name,
                     Source::computed(builder, scalar, extents_of(builder, type.shape), watch));
  }
  try {
    static_cast<void>(op.value(operands, call.attributes).at(place));
  } catch (const Error& error) {
    fail(error.kind(), "at '{}': {}: {}", graph_.nodes[node].results[0], op.id, error.what());
  }
  return *known;
}

bool BlockRules::is_view(size_t node) const {
  const auto& [op, call] = types_.node(node);
  if (!op->view) return false;
  const TensorType& x = call.inputs.begin()->second;
  return view_through(*op, call, DimView(x.element.scalar(), x.shape)).has_value();
}

std::string BlockRules::find_anchor(Block& block) const {
  for (const size_t node : block.nodes) {
    const std::string& name = graph_.nodes[node].results[0];
    const OpEntry& op = *types_.node(node).op;
    if (graph_.nodes[node].is_const) return fmt::format("'{}' is computed once", name);
    if (op.joins_inputs) return fmt::format("'{}' only joins its operands", name);
    if (op.value) continue;
    if (block.has_anchor()) {
      return fmt::format("'{}' and '{}' both have kernels of their own",
                         graph_.nodes[block.anchor].results[0], name);
    }
    block.anchor = node;
  }
  return "";
}

std::string BlockRules::check_updates(const Block& block) const {
  if (!block.has_anchor()) return "";
  for (const std::string& result : graph_.nodes[block.anchor].results) {
    const std::string& state = types_[result].state;
    for (const size_t node : block.nodes) {
      for (const auto& [name, operand] : graph_.nodes[node].operands) {
        if (!state.empty() && node != block.anchor && !operand.is_number() &&
            types_[operand.value].state == state)
          return fmt::format("'{}' would be read while it is updated", state);
      }
    }
  }
  return "";
}

void BlockRules::find_boundary(Block& block) const {
  for (const size_t node : block.nodes) {
    for (const auto& [name, operand] : graph_.nodes[node].operands) {
      if (!operand.is_number() && !holds(block, uses_[operand.value].maker) &&
          std::ranges::count(block.inputs, operand.value) == 0)
        block.inputs.push_back(operand.value);
    }
    for (const std::string& result : graph_.nodes[node].results) {
      const Uses::Value& uses = uses_[result];
      if (uses.is_output || uses.users.empty() ||
          !std::ranges::all_of(uses.users, [&](size_t user) { return holds(block, user); }))
        block.stored.push_back(result);
    }
  }
}

std::string BlockRules::follow_anchor(Block& block) {
  if (!block.has_anchor()) return "";
  for (const std::string& result : graph_.nodes[block.anchor].results)
    block.frames[result] = result;
  for (const size_t node : block.nodes) {
    const std::string& result = graph_.nodes[node].results[0];
    for (const auto& [name, operand] : graph_.nodes[node].operands) {
      if (!block.frames.contains(operand.value)) continue;
      const std::string frame = block.frames[operand.value];
      if (types_[operand.value].type.element.format() != nullptr)
        return fmt::format("'{}' is written in a format", operand.value);
      if (types_.node(node).op->scatter) {
        block.frames[result] = result;
      } else if (!readings(node).at(name).in_place) {
        return fmt::format("'{}' does not read '{}' value by value", result, operand.value);
      } else if (block.frames.try_emplace(result, frame).first->second != frame) {
        return fmt::format("the operands of '{}' are not made in the same place", result);
      }
    }
  }
  return "";
}

void BlockRules::find_apart(Block& block) const {
  for (const std::string& value : block.stored) {
    bool on_the_way = block.frames.contains(value);
    if (!block.has_anchor()) {
      on_the_way = types_[value].type.shape == types_[block.stored.back()].type.shape;
    } else if (!on_the_way) {
      const Named<Graph::Operand>& operands = graph_.nodes[block.anchor].operands;
      on_the_way = std::ranges::any_of(types_.node(block.anchor).op->inputs, [&](const auto& spec) {
        return spec.reads == Reads::once && operands.contains(spec.name) &&
               operands.at(spec.name).value == value;
      });
    }
    if (!on_the_way) block.apart.push_back(value);
  }
}

void BlockRules::find_reread(Block& block) const {
  if (!block.has_anchor()) return;
  const Named<Graph::Operand>& operands = graph_.nodes[block.anchor].operands;
  for (const OperandSpec& spec : types_.node(block.anchor).op->inputs) {
    if (spec.reads == Reads::many_times && operands.contains(spec.name))
      block.reread.insert(operands.at(spec.name).value);
  }
  for (auto node = block.nodes.rbegin(); node != block.nodes.rend(); ++node) {
    if (!block.reread.contains(graph_.nodes[*node].results[0])) continue;
    for (const auto& [name, operand] : graph_.nodes[*node].operands)
      block.reread.insert(operand.value);
  }
}

/// A value is computed once for each place that it is read at, which in a graph with many paths can
/// grow exponentially.
std::string BlockRules::check_work(const Block& block) {
  constexpr size_t kMostWork = 8 * kMostNodes;
  std::vector<std::vector<size_t>> places(block.nodes.size());
  size_t made_places = 0;
  size_t work = 0;
  for (size_t i = block.nodes.size(); i-- > 0;) {
    const size_t node = block.nodes[i];
    std::ranges::sort(places[i]);
    places[i].erase(std::unique(places[i].begin(), places[i].end()), places[i].end());
    if (places[i].empty()) places[i] = {0};
    work += places[i].size();
    if (work > kMostWork) return "too much would be computed again";
    for (const auto& [name, operand] : graph_.nodes[node].operands) {
      const size_t maker = operand.is_number() ? Uses::kNoNode : uses_[operand.value].maker;
      if (!holds(block, maker)) continue;
      auto& wanted = places[std::ranges::lower_bound(block.nodes, maker) - block.nodes.begin()];
      const Reading reading = node == block.anchor ? Reading{1, false} : readings(node).at(name);
      if (reading.in_place) wanted.insert(wanted.end(), places[i].begin(), places[i].end());
      for (size_t n = 0; !reading.in_place && n < reading.count * places[i].size(); ++n)
        wanted.push_back(++made_places);
    }
  }
  return "";
}

Block BlockRules::alone(size_t node) const {
  Block block{{node}, types_.node(node).op->value ? Uses::kNoNode : node};
  find_boundary(block);
  return block;
}

Block BlockRules::examine(std::vector<size_t> nodes) {
  Block block{std::move(nodes)};
  std::string& problem = block.problem;
  if (block.nodes.size() > kMostNodes)
    problem = fmt::format("a block holds at most {} nodes", kMostNodes);
  if (problem.empty()) problem = find_anchor(block);
  if (problem.empty()) problem = check_updates(block);
  if (problem.empty()) problem = follow_anchor(block);
  if (problem.empty()) problem = check_work(block);
  if (!problem.empty()) return block;
  find_boundary(block);
  find_apart(block);
  find_reread(block);
  return block;
}

std::vector<std::vector<size_t>> runs_of(const Graph& graph) {
  std::vector<std::vector<size_t>> runs;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const uint32_t block = graph.nodes[i].block;
    if (i == 0 || block == 0 || block != graph.nodes[i - 1].block) runs.emplace_back();
    runs.back().push_back(i);
  }
  return runs;
}

void check_blocks(const Graph& graph, const Types& types, const Uses& uses) {
  BlockRules rules(graph, types, uses);
  for (const std::vector<size_t>& run : runs_of(graph)) {
    if (run.size() == 1) continue;
    if (const std::string problem = rules.examine(run).problem; !problem.empty())
      reject("the block that ends in '{}' cannot be fused: {}", graph.nodes[run.back()].results[0],
             problem);
  }
}

}  // namespace heddle::detail::inline graph
