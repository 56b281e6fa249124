#pragma once

#include "heddle/registry/op.hpp"

namespace heddle::detail::inline conformance {

/// What an op's host reference gives. Bounds that have grown too wide to decide anything, as in a
/// long recurrence, give way to those that trials of its roundings show.
std::vector<Expected> host_reference(const OpEntry& op, const OpCall& call,
                                     const Named<HostTensor>& inputs);

/// With no host reference, these values stand in for it, within the IR's loosest bound.
Expected stand_in(const HostTensor& values);

/// The same call on operands that have no named dimension.
OpCall concrete_call(const OpEntry& op, const OpCall& call, const Named<HostTensor>& inputs);

}  // namespace heddle::detail::inline conformance
