#include "occupancy.hpp"

#include <algorithm>
#include <array>

namespace heddle::tools {
namespace {

struct SmLimits {
  std::string_view arch;
  uint32_t warps, workgroups, shared_kib;
  /// The driver adds these bytes to each workgroup's, and rounds up to the granule.
  uint32_t reserved_bytes = 1024, shared_granule = 128;
};

constexpr std::array<SmLimits, 6> kLimits = {{
    {"sm_75", 32, 16, 64, 0, 256},
    {"sm_80", 64, 32, 164},
    {"sm_86", 48, 16, 100},
    {"sm_89", 48, 24, 100},
    {"sm_90", 64, 32, 228},
    {"sm_120", 48, 24, 100},
}};

// A warp's registers all lie in one of an SM's four partitions.
constexpr uint32_t kPartitions = 4;
constexpr uint32_t kPartitionRegisters = 16384;
constexpr uint32_t kRegisterGranule = 256;
constexpr uint32_t kWarpSize = 32;

uint32_t round_up(uint32_t value, uint32_t granule) {
  return (value + granule - 1) / granule * granule;
}

}  // namespace

std::optional<Occupancy> cuda_occupancy(std::string_view arch, uint32_t threads, uint32_t registers,
                                        uint32_t shared_bytes) {
  if (arch.ends_with('a')) arch.remove_suffix(1);
  const auto* const sm = std::ranges::find(kLimits, arch, &SmLimits::arch);
  if (sm == kLimits.end()) return std::nullopt;

  const uint32_t warps = round_up(threads, kWarpSize) / kWarpSize;
  const uint32_t warp_registers = round_up(std::max(registers, 1U) * kWarpSize, kRegisterGranule);
  const uint32_t shared = round_up(shared_bytes + sm->reserved_bytes, sm->shared_granule);
  const std::array<std::pair<const char*, uint32_t>, 4> allowed = {{
      {"warps", sm->warps / warps},
      {"workgroups", sm->workgroups},
      {"registers", kPartitionRegisters / warp_registers * kPartitions / warps},
      {"shared_memory", (sm->shared_kib << 10) / std::max(shared, 1U)},
  }};
  uint32_t workgroups = UINT32_MAX;
  for (const auto& limit : allowed) workgroups = std::min(workgroups, limit.second);
  Occupancy occupancy{"SM", workgroups * warps, sm->warps, workgroups};
  for (const auto& [name, most] : allowed) {
    if (most == workgroups) occupancy.limited_by.emplace_back(name);
  }
  return occupancy;
}

}  // namespace heddle::tools
