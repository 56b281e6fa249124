#pragma once

#include <optional>

#include "heddle/graph/passes.hpp"
#include "sample.hpp"

namespace heddle::detail::inline conformance {

/// A sample as it grows. Unlike `GraphBuilder`, it also checks each node at the names' values.
class GraphDraft {
 public:
  /// A named dimension has its value as its `size`. Sizes that derive from names are constants.
  using Value = GraphBuilder::Value;

  /// Being in braces, its parts are evaluated in order, so each may draw random numbers.
  struct Call {
    std::string op;
    std::vector<GraphBuilder::Argument> arguments;
    Attributes attributes = {};
  };

  explicit GraphDraft(const Registry& registry)
      : registry_(registry), declared_(registry), concrete_(registry) {}

  // These fail, and add nothing, if a type is not accepted or is too large to run quickly.
  Value input(const TensorType& type, Graph::Kind kind, const std::optional<Filling>& filling = {});
  /// Gives its first result.
  Value add(const Call& call);

  /// The inputs and results so far.
  const std::vector<Value>& values() const { return values_; }
  /// Leaves the latest out of them.
  void hide_last() { values_.pop_back(); }
  const Sample& sample() const { return sample_; }

 private:
  void check_size(const std::string& name) const;

  const Registry& registry_;
  Sample sample_{{"random"}};
  Types declared_, concrete_;
  std::vector<Value> values_;
  size_t names_ = 0;
};

}  // namespace heddle::detail::inline conformance
