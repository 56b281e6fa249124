#include <algorithm>

#include "../kernels.hpp"
#include "../options.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "report.hpp"

namespace heddle::tools {
namespace {

Compiler choose_compiler(const std::string& name, Notes& notes) {
  std::optional<Device> device;
  if (is_device_id(name)) device = Device::open(name);
  const Target target = device ? device->target() : find_target(name);
  if (target.api == Api::reference)
    detail::reject("--for {} is the interpreter, which has no machine code to inspect", name);
  if (target.api == Api::cuda) return cuda_compiler(target);
  return vulkan_compiler(target, name.starts_with("vulkan") ? device->info().id : "", notes);
}

/// How many weights an invocation takes in an iteration of a product's main loop. 0 if they are
/// staged, and so shared.
uint32_t weights_an_iteration(const std::string& op, const Schedule& schedule,
                              uint32_t invocations) {
  if (op != "nn.linear" && op != "linalg.matmul") return 0;
  if (schedule.kind == "rows" || schedule.kind == "diagonal")
    return schedule["n"] * schedule["step"];
  const bool direct =
      (schedule.kind == "matrix" || schedule.kind == "warpgroup") && schedule["direct"] != 0;
  return direct ? schedule["teams_m"] * schedule["n"] * schedule["k"] / invocations : 0;
}

}  // namespace

int inspect_command(const Options& options) {
  Notes notes;
  const Compiler compiler = choose_compiler(!options.target.empty() ? options.target
                                            : options.simulate      ? "sm_80"
                                                                    : "portable",
                                            notes);
  if (options.simulate && compiler.target.api != Api::cuda)
    detail::reject("--simulate runs PTX, so it needs --for sm_80 or another CUDA target, not {}",
                   compiler.target.name);
  const Kernels built = kernels_of(options, compiler.target);
  Json kernels = Json::array();
  for (const Kernels::Entry& entry : built.entries) {
    const LegalProgram legal = legalise(entry.program, compiler.target);
    // A later kernel only adds up the splits.
    const uint32_t weights = kernels.empty() ? weights_an_iteration(built.id, entry.schedule,
                                                                    legal.program.workgroup.size())
                                             : 0;
    kernels.push_back(describe_kernel(legal, compiler.examine(legal, notes), weights));
    if (built.is_graph)
      kernels.back().update({{"values", entry.values}, {"schedule", to_string(entry.schedule)}});
  }
  Notes distinct;
  for (const std::string& note : notes) {
    if (std::ranges::count(distinct, note) == 0) distinct.push_back(note);
  }
  Json report = {{"subject", built.id},
                 {"signature", built.signature},
                 {"target", compiler.target.name},
                 {"compiler", compiler.name}};
  if (!built.is_graph)
    report["schedule"] = to_string(built.entries.empty() ? Schedule() : built.entries[0].schedule);
  report["notes"] = distinct;
  report["kernels"] = kernels;
  if (options.simulate) report["simulation"] = simulate(options, compiler.target);
  if (options.json) {
    print_json(report);
  } else {
    print_report(report);
  }
  return kSuccess;
}

}  // namespace heddle::tools
