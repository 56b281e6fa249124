#pragma once

#include <string>
#include <unordered_set>

#include "heddle/graph/graph.hpp"
#include "heddle/runtime/device.hpp"

namespace heddle::detail::inline conformance {

/// What the kernels of a graph write on a device.
struct StoredValues {
  StoredValues(const Device& device, const Registry& registry, const Graph& graph,
               const Named<HostTensor>& inputs);

  /// An update of a state gives its contents just then, and the state's own name those at the end.
  Named<HostTensor> values;
  /// Those that their own kernel goes on to use, perhaps before they are rounded.
  std::unordered_set<std::string> used_unrounded;
  /// The outputs and the states when no other value is kept, so that temporaries share memory.
  Named<HostTensor> as_planned;
};

}  // namespace heddle::detail::inline conformance
