// Exports a subject, compiles its header as strict C, and runs it as a user's program would.
#pragma once

#include "export/c/heddle_export.h"
#include "heddle/registry/op.hpp"
#include "tools/tests/shell.hpp"

namespace heddle::testing {

/// Whether this machine can run an export for `portable`, `vulkan` or `sm_80`. If not, it skips.
bool can_run(const std::string& target);

class Exported {
 public:
  Exported(const Shell& shell, const std::string& arguments, const std::string& target);

  /// Nothing, or why these sizes are refused.
  std::string refusal(const Named<int64_t>& sizes) const;
  /// Each output and state, after `prepare` and one `run`. All other memory starts as NaNs.
  Named<HostTensor> run(const Named<HostTensor>& inputs, const Named<int64_t>& sizes = {}) const;
  std::vector<heddle_dispatch> dispatches(const Named<int64_t>& sizes, heddle_stage stage) const;

  nlohmann::json manifest;

 private:
  const char* set_sizes(const Named<int64_t>& sizes, std::vector<uint64_t>& values) const;

  std::shared_ptr<void> library_;
  const heddle_export* tables_;
};

/// The contents of each of an export's buffers.
using Memories = std::vector<std::vector<std::byte>>;
/// On a device with no feature but those that the export names, under the validation layers.
void run_on_vulkan(const heddle_export& exported, const uint64_t* values, Memories& memories);
void run_on_simulator(const heddle_export& exported, const uint64_t* values, Memories& memories);

}  // namespace heddle::testing
