// Searches for the fastest schedule that is right on a device. docs/tuning.md describes it.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "heddle/graph/graph.hpp"
#include "heddle/runtime/device.hpp"

namespace heddle {

/// The search for one call.
struct TuneResult {
  std::string call;     ///< As the tuning file names it.
  std::string skipped;  ///< Why it was not searched, if it was not.
  size_t uses = 1;      ///< How often the graph makes this call.

  Schedule rule, best;  ///< The same, unless another is clearly faster.
  double rule_ms = 0, best_ms = 0;
  size_t timed = 0;
  size_t pruned = 0;  ///< By the op, the device's limits or the compiler's statistics.
  /// Each schedule that gave a wrong answer, and how. That is a fault of the op or of the driver.
  std::vector<std::string> wrong;
};

struct TuneOptions {
  /// For all of the searches. Computing the right answers comes before, and is not counted.
  double seconds = 60;
  /// Called after each schedule, with the search so far.
  std::function<void(const TuneResult& result, double seconds_left)> on_progress;
};

/// The winner goes to the device's tuning file, and ops that are compiled from then on use it. For
/// a call with named dimensions, it holds for the size classes that `inputs` have.
TuneResult tune(const Device& device, const OpEntry& op, const OpCall& call,
                const Named<HostTensor>& inputs, const TuneOptions& options = {});

/// The same for each distinct call that the graph makes after its passes, on the values that these
/// inputs give it. The time is shared by what each call costs.
std::vector<TuneResult> tune(const Device& device, const Registry& registry, Graph graph,
                             const Named<HostTensor>& inputs,
                             const std::vector<std::string>& passes = {"default"},
                             const TuneOptions& options = {});

}  // namespace heddle
