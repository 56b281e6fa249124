#include "heddle/ir/profile.hpp"

#include <bit>

namespace heddle {

Profile profile_of(const Target& target) {
  const uint32_t lanes = target.subgroup_size != 0 ? target.subgroup_size
                         : target.cpu_class        ? 8
                                                   : 32;
  if (!target.cpu_class)
    return {.lanes = lanes, .largest_workgroup = std::bit_floor(target.max_invocations)};
  // A workgroup runs on one core, one SIMD vector of invocations after another.
  return {.lanes = lanes,
          .workgroup_size = lanes,
          .largest_workgroup = lanes,
          .vector_width = 8,
          .spare_registers = 0,
          .select_table_bytes = 64,
          .slow_gathers = true,
          .loads_by_words = true,
          .full_range_division = true};
}

}  // namespace heddle
