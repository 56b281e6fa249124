// What the host expects of an output: of all of it, or if that would take long, of a sample.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "heddle/conformance/conformance.hpp"
#include "heddle/registry/excerpt.hpp"

namespace heddle::detail::inline conformance {

struct Expectation {
  TensorType type;
  Expected expected;
  std::optional<Picks> sample = {};          ///< If set, `expected` has only these values.
  std::optional<HostTensor> unchanged = {};  ///< The rest, of an update that the sample covers.

  /// Of the whole output. A value with no bound passes, and is counted as indistinct.
  Comparison compare(const HostTensor& actual) const;
  /// Empty if spoiled outputs would fail, and otherwise what would pass.
  std::string why_inconclusive() const;
  /// The values that are compared.
  int64_t count() const;
};

/// For each output of a call. The bounds allow a device to flush subnormal operands.
/// `effort` scales the work that the host may do, and so the size of a sample.
std::vector<Expectation> expectations(const OpEntry& op, const OpCall& call,
                                      const Named<HostTensor>& inputs, double effort = 1);

/// Empty if every output has a host reference or a golden vector, and otherwise which has neither.
std::string why_unproved(const OpEntry& op);

}  // namespace heddle::detail::inline conformance
