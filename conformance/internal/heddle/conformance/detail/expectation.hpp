// What the host expects of an output: of all of it, or if that would take long, of a sample.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "heddle/conformance/check_graph.hpp"
#include "heddle/conformance/conformance.hpp"
#include "heddle/graph/detail/steps.hpp"
#include "heddle/registry/excerpt.hpp"

namespace heddle::detail::inline conformance {

/// Values of an output of this type, within the IR's loosest bound. Integers must match.
Expected loosely(std::span<const double> all, Scalar type);

struct Expectation {
  std::string name;
  TensorType type;
  Expected expected;
  std::optional<Picks> sample = {};          ///< If set, `expected` has only these values.
  std::optional<HostTensor> unchanged = {};  ///< The rest, of an update that the sample covers.

  /// Where `expected` comes from.
  std::string_view source = "host reference";
  /// A value with no bound fails. Otherwise it passes, and is counted as indistinct.
  bool needs_bounds = false;

  /// Of the whole output.
  Comparison compare(const HostTensor& actual) const;
  /// Compares, and adds the figures to `check`. Gives what follows the name in a failure, as in
  /// `differs from the golden vector in 2 places. The first is …`, or nothing.
  std::string judge(const HostTensor& actual, GraphCheck& check) const;
  /// Empty if spoiled outputs would fail, and otherwise what would pass.
  std::string why_inconclusive() const;
  /// The values that are compared.
  int64_t count() const;
};

/// Judges the results by their names, up to the first that fails.
GraphCheck judge(std::span<const Expectation> expected, const Named<HostTensor>& results);
/// The first reason that any of them has, or nothing.
std::string why_inconclusive(std::span<const Expectation> expected);

/// For each output of a call. The bounds allow a device to flush subnormal operands.
/// `effort` scales the work that the host may do, and so the size of a sample.
std::vector<Expectation> expectations(const OpEntry& op, const OpCall& call,
                                      const Named<HostTensor>& inputs, double effort = 1);

/// For each value that a step of a graph stores, given the values that it reads.
std::vector<Expectation> expectations(const Step& step, const Graph& graph, const Types& types,
                                      const Named<int64_t>& sizes, const Named<HostTensor>& values);

/// The values of the names in the call's inputs. Fails unless these are its inputs.
Named<int64_t> sizes_of_call(const OpEntry& op, const OpCall& call,
                             const Named<HostTensor>& inputs);

/// Of those that are finite.
double largest_magnitude(std::span<const Estimate> values);

/// Empty if every output has a host reference or a golden vector, and otherwise which has neither.
std::string why_unproved(const OpEntry& op);

}  // namespace heddle::detail::inline conformance
