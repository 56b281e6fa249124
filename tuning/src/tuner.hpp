#pragma once

#include "arena.hpp"
#include "heddle/conformance/tune.hpp"

namespace heddle::detail::inline tuning {

/// A call and its result so far. One that is skipped needs no data.
struct TuningTask {
  TuningTask(std::shared_ptr<const OpEntry> op, const OpCall& call, const Named<int64_t>& sizes);

  TuningProblem problem;
  TuneResult result;
};

/// Searches each task's schedules, and remembers each winner as soon as it is known.
std::vector<TuneResult> tune_all(const Device& device, std::vector<TuningTask> tasks,
                                 const TuneOptions& options);
/// Fails at once for what would otherwise end a search after its work.
void check_can_tune(const Device& device, const TuneOptions& options);

}  // namespace heddle::detail::inline tuning
