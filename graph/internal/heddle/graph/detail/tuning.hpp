// What the tuner needs of the way that ops are called.
#pragma once

#include <optional>
#include <string>

#include "heddle/graph/compiled_op.hpp"
#include "heddle/graph/graph.hpp"

namespace heddle::detail::inline graph {

/// Names a call, with its size classes, in a tuning file. Files depend on this staying as it is.
std::string tuning_key(const OpEntry& op, const OpCall& planned);
/// Why the call must keep its rule's schedule, or nothing.
std::string why_not_tuned(const OpEntry& op, const OpCall& call);
/// The device's winner for the call, unless there is none or it no longer fits.
std::optional<Schedule> tuned_schedule(const Device& device, const OpEntry& op,
                                       const OpCall& planned);

/// The values of the call's named dimensions. Fails unless these are its inputs.
Named<int64_t> sizes_of_call(const OpEntry& op, const OpCall& call,
                             const Named<HostTensor>& inputs);
/// The same for a graph's inputs, or only for its `const` ones.
Named<int64_t> sizes_of_inputs(const Graph& graph, const Named<HostTensor>& inputs,
                               bool only_constants = false);

/// The launches of an op, fused or not, with one schedule. `operands` has its outputs too.
Commands launches_of(const Device& device, const OpEntry& op, const OpCall& call,
                     const Schedule& schedule, const Named<Tensor>& operands,
                     const Named<int64_t>& sizes);

}  // namespace heddle::detail::inline graph
