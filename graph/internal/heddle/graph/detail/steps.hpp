// A graph as the ops that run: one for each fused block, and one for each other node.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "heddle/graph/detail/size_checks.hpp"
#include "heddle/graph/passes.hpp"
#include "heddle/ir/detail/fail.hpp"

namespace heddle::detail::inline graph {

struct Step {
  size_t first = 0, count = 1;        ///< Its nodes.
  std::shared_ptr<const OpEntry> op;  ///< Steps that differ only in their values' names share one.
  OpCall call;
  Named<std::string> inputs;         ///< The value that each operand takes.
  std::vector<std::string> outputs;  ///< The values that it stores.
  bool is_const = false;
  bool is_strided = false;  ///< An operand has gaps or an offset. Only `launched_steps` can tell.

  std::string output_name(size_t index) const { return op->outputs_for(call.attributes).at(index); }
};

/// `parse_graph`, which takes out of `settings` those that the text has a `let` for.
Graph parse_graph_taking(std::string_view text, const Registry& registry,
                         std::string_view source_name, Named<std::string>& settings);

/// What a plan is made from.
struct StepGraph {
  /// For a graph whose passes have run. The registry may then go.
  static StepGraph of(const Graph& graph, const Registry& registry);
  /// One step, whose values have the names of its operands. It has no checks yet.
  static StepGraph of(std::shared_ptr<const OpEntry> op, OpCall call);

  /// Takes out the `const` steps, as a graph that gives what the others need of them. Those values
  /// become constant inputs of this one.
  StepGraph take_const_steps();

  /// In a graph, the action's errors start with the step's place.
  template <class Action>
  auto at_step(size_t step, const Action& action) const try {
    return action();
  } catch (const Error& error) {
    if (is_op) throw;
    fail(error.kind(), "at '{}': {}", steps[step].outputs.back(), error.what());
  }

  std::string name;
  std::vector<Graph::Input> inputs;
  std::vector<Step> steps;
  std::vector<std::string> outputs;
  SizeChecks checks = {};
  bool is_op = false;
};

std::vector<Step> steps_of(const Graph& graph, const Types& types, const Uses& uses);
/// The steps that a call launches on contiguous inputs: neither `const` ones nor views.
std::vector<Step> launched_steps(const Graph& graph, const Registry& registry);

/// What the op's `view` gives, if that can stand for its output: `dtype` changes nothing, and rows
/// have no gaps.
std::optional<DimView> view_through(const OpEntry& op, const OpCall& call, const DimView& x);

/// Gives these names their values, in the inputs' types and in attributes.
Graph with_sizes(Graph graph, const Registry& registry, const Named<int64_t>& sizes);
/// Checks the values of the inputs' names, and adds those of any names that ops make up.
Named<int64_t> all_sizes(const Graph& graph, const Registry& registry, Named<int64_t> sizes);

/// Whether the text of a `.hd` file holds a graph, and not a program.
bool is_graph_text(std::string_view text);

}  // namespace heddle::detail::inline graph
