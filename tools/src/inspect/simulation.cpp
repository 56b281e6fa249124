#include "../execution.hpp"
#include "heddle/runtime/detail/simulator.hpp"
#include "report.hpp"

namespace heddle::tools {
namespace {

constexpr uint64_t kSectorBytes = 32;

Json ratio(uint64_t part, uint64_t whole) {
  return whole == 0 ? Json() : Json(double(part) / double(whole));
}

}  // namespace

Json simulate(Options options, const Target& target) {
  options.device = "cuda-sim:" + target.cuda_arch;
  const std::unique_ptr<Execution> execution = execute(options);
  // Whatever ran while the operands were bound is not part of a call.
  detail::take_simulator_counts(execution->device);
  Progress progress;
  progress.show("simulating");
  execution->run();
  const HeddleSimCounters counts = detail::take_simulator_counts(execution->device);
  return {{"device", execution->device.info().id},
          {"instructions", counts.instructions},
          {"matrix_instructions", counts.matrix_instructions},
          {"global_sectors", counts.global_sectors},
          {"global_sector_requests", counts.global_sector_requests},
          {"sector_use", ratio(counts.global_bytes_used, kSectorBytes * counts.global_sectors)},
          {"worst_workgroup_sector_use",
           counts.global_sectors == 0 ? Json() : Json(counts.worst_workgroup_sector_use)},
          {"stored_sectors", counts.stored_sectors},
          {"stored_sector_use", ratio(counts.stored_bytes, kSectorBytes * counts.stored_sectors)},
          {"shared_passes", counts.shared_passes},
          {"shared_ideal_passes", counts.shared_ideal_passes},
          {"shared_pass_ratio", ratio(counts.shared_passes, counts.shared_ideal_passes)}};
}

}  // namespace heddle::tools
