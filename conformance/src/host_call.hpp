// Follows ops on the host. A large call is not computed until a part of it is asked for, and then
// asks its operands for only what that part needs.
#pragma once

#include <functional>
#include <memory>

#include "heddle/conformance/detail/expectation.hpp"
#include "heddle/graph/passes.hpp"
#include "tensor_estimate.hpp"

namespace heddle::detail::inline conformance {

/// What the host can work out about a value.
struct HostValue {
  TensorType type;
  /// Those of its values, or all.
  std::function<TensorEstimate(const std::optional<Picks>&)> at;
  /// Of computing them, in multiply-adds.
  std::function<double(const Picks&)> cost = [](const Picks&) { return 0.0; };

  static HostValue of(const TensorEstimate& known);
  static HostValue exact(const HostTensor& tensor) { return of(TensorEstimate::exact(tensor)); }
  HostValue map(std::function<TensorEstimate(const TensorEstimate&)> change) const;
};

class HostCall {
 public:
  /// The call has no named dimension. The op must outlive this and its results.
  HostCall(const OpEntry& op, OpCall call, Named<HostValue> operands, double effort = 1);
  /// Of a graph's node, given each value that it reads.
  static HostCall of(const Graph::Node& node, const Types::Call& declared,
                     const Named<int64_t>& sizes,
                     const std::function<HostValue(const std::string& value)>& known);

  Expectation expectation(size_t output, const std::string& name) const;
  /// As a value that a device may or may not round to its type.
  HostValue result(size_t output) const;

 private:
  class Excerpts;

  std::vector<TensorType> types_;
  std::vector<Expected> whole_;
  std::shared_ptr<Excerpts> excerpts_;  ///< Instead.
};

}  // namespace heddle::detail::inline conformance
