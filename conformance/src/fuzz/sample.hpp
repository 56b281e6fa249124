// A graph with all that one run of it needs. An op case is a sample of one node.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "heddle/graph/graph.hpp"

namespace heddle::detail::inline conformance {

/// What an input holds: values of a range, and now and then one of `rare`.
struct Filling {
  double low = -1, high = 1;
  std::vector<double> rare = {};

  static Filling usual_for(const Element& element);
  HostTensor operator()(const TensorType& type, uint64_t seed) const;
  friend bool operator==(const Filling&, const Filling&) = default;
};

struct Sample {
  /// The `size` of a named dimension is its value in this run.
  Graph graph;
  Named<Filling> fillings;  ///< By input. One that is absent has the usual.
  Attributes settings;      ///< How it is run, which each kind of fuzz_case defines.

  Filling filling_of(const Graph::Input& input) const;
  /// Fails if a name has two values, or passes its bound.
  Named<int64_t> sizes() const;
  /// As a user would write it, with nothing known of the names' values.
  Graph declared() const;
  /// With each name's value in its place.
  Graph concrete(const Registry& registry) const;
  /// Whether its ops accept it, both as declared and at these sizes.
  bool is_valid(const Registry& registry) const;

  /// Changes every dimension of every input.
  void for_each_dim(const std::function<void(Dim&)>& change);
  void drop_unused_inputs();
};

Attributes without(const Attributes& attributes, std::string_view dropped);
TensorType without_names(TensorType type);

/// The graph, under comments that hold the rest.
std::string to_text(const Sample& sample, const Registry& registry);
Sample parse_sample(std::string_view text, const Registry& registry, std::string_view source_name);

/// Says whether it took the sample, which need not be valid.
using TakeSample = std::function<bool(Sample)>;
/// Offers it with the same nodes and less of something else, until one is taken.
bool offer_simpler(const Sample& sample, const TakeSample& take);

}  // namespace heddle::detail::inline conformance
