// An op's host reference takes exact operands. This extends it to operands that have errors.
#pragma once

#include <vector>

#include "heddle/conformance/conformance.hpp"

namespace heddle::detail::inline conformance {

/// An `Estimate` of a whole tensor: a device may hold anything within `errors` of `tensor`.
struct TensorEstimate {
  TensorType type;
  HostTensor tensor;  ///< Of `type`, but f32 for a plain float that has errors.
  /// Empty if it is exact. Infinite where even NaN would be right.
  std::vector<double> errors = {};

  static TensorEstimate exact(const HostTensor& tensor) { return {tensor.type(), tensor}; }
  /// For a value that a device may or may not round to its type.
  static TensorEstimate unrounded(const TensorType& type, const Expected& expected);
  /// The same, from the value that the device stored.
  static TensorEstimate before_rounding(const TensorEstimate& stored);
};

/// What each output should hold. The errors include an estimate of what the operands' errors cause,
/// which comes from running the reference on operands that are moved by them. A quantised output
/// has `values` as well as `bytes` if any operand has errors, and then the values decide.
/// A device may flush subnormal operands, so those have errors too.
std::vector<Expected> evaluate(const OpEntry& op, const OpCall& call,
                               Named<TensorEstimate> operands);

}  // namespace heddle::detail::inline conformance
