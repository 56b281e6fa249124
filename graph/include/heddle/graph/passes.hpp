// Passes rewrite graphs, and analyses describe them. docs/passes.md lists heddle's own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "heddle/graph/graph.hpp"

namespace heddle {

/// An analysis: each value's type, and each node's call. Making it verifies names and types.
class Types {
 public:
  static constexpr std::string_view kName = "types";

  struct Value {
    TensorType type;
    bool is_const = false;  ///< A `const` input, or the result of a `const` node.
    std::string state;      ///< The `state` input whose memory it is, if any.
  };

  struct Call {
    const OpEntry* op;
    OpCall call;
  };

  Types(const Graph& graph, const Registry& registry);
  explicit Types(const Registry& registry);
  Types(Types&&) noexcept;
  Types& operator=(Types&&) noexcept;
  ~Types();

  // These follow a graph as it grows. If they fail they change nothing.
  void add(const Graph::Input& input);
  void add(const Graph::Node& node);

  bool contains(const std::string& value) const;
  const Value& operator[](const std::string& value) const;
  const Call& node(size_t index) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// An analysis: which node makes each value, and which use it.
class Uses {
 public:
  static constexpr std::string_view kName = "uses";
  static constexpr size_t kNoNode = SIZE_MAX;

  struct Value {
    size_t maker = kNoNode;         ///< An input has none.
    std::span<const size_t> users;  ///< In order, each once.
    bool is_output = false;
  };

  Uses(const Graph& graph, const Registry& registry);
  const Value& operator[](const std::string& value) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// What a pass works from.
class PassContext {
 public:
  /// An analysis is a class with a `kName`, made from a graph and a registry. It describes the
  /// graph as it was when it was first asked for, so ask before editing.
  template <class Analysis>
  const Analysis& analysis() {
    std::shared_ptr<const void>& cached = analyses_[std::string(Analysis::kName)];
    if (!cached) cached = std::make_shared<const Analysis>(graph_, registry);
    return *static_cast<const Analysis*>(cached.get());
  }

  /// For a pass that has edited the graph, and goes on to ask about the result.
  void forget_analyses() { analyses_.clear(); }

  /// Says why something was left as it was, for `heddle opt --explain`.
  void explain(std::string note) { notes_.push_back(std::move(note)); }

  const Registry& registry;
  const Target& target;
  Attributes options;  ///< With defaults filled in.

 private:
  friend class PassManager;
  PassContext(const Graph& graph, const Registry& ops, const Target& for_target)
      : registry(ops), target(for_target), graph_(graph) {}

  const Graph& graph_;
  Named<std::shared_ptr<const void>> analyses_;
  std::vector<std::string> notes_;
};

struct Pass {
  std::string name;
  std::string summary;
  /// Says whether it changed the graph. Run again on its own result, it must not.
  std::function<bool(Graph& graph, PassContext& context)> run;
  std::vector<AttributeSpec> options = {};
  /// The analyses that a change makes stale, by name. `*` stands for all.
  std::vector<std::string> invalidates = {"*"};
  /// False if the results may differ by more than rounding.
  bool keeps_results = true;
};

struct PassReport {
  std::string name;
  bool changed = false;
  std::vector<std::string> notes;
};

/// Holds heddle's own passes, and any added. The registry must outlive it.
class PassManager {
 public:
  /// Fusion keeps to the target's limit on buffers.
  explicit PassManager(const Registry& registry, Target target = {});

  /// Fails if the name is taken.
  void add(Pass pass);
  const Pass& find(std::string_view name) const;
  const std::vector<Pass>& passes() const { return passes_; }

  /// Each step is `NAME[:KEY=VALUE,…]`, `default` or `none`. The graph is verified after each pass,
  /// and is left as it was if one fails.
  std::vector<PassReport> run(Graph& graph,
                              const std::vector<std::string>& steps = {"default"}) const;

 private:
  const Registry& registry_;
  Target target_;
  std::vector<Pass> passes_;
};

}  // namespace heddle
