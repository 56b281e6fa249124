// How GPUs and CPU-class devices, such as lavapipe, differ in what is worth doing.
#pragma once

#include <cstdint>

#include "heddle/ir/target.hpp"

namespace heddle {

/// Schedules and passes ask this, and not what kind of device they have. The defaults are a GPU's.
struct Profile {
  uint32_t lanes = 32;  ///< How many invocations move in step.
  /// For a kernel whose invocations have little to share.
  uint32_t workgroup_size = 128;
  /// The most invocations that gain from sharing one piece of work.
  uint32_t largest_workgroup = 128;
  /// How many consecutive f32s an invocation should take at once.
  uint32_t vector_width = 4;
  /// How many values an invocation can keep in registers, rather than load them again.
  uint32_t spare_registers = 64;
  /// A table of up to so many bytes costs less as selects than as a load.
  uint32_t select_table_bytes = 16;

  /// A load whose address differs between lanes costs more than a plain one for each lane.
  bool slow_gathers = false;
  /// Lanes load word by word, so a narrower load is slower and a wider one no faster.
  bool loads_by_words = false;
  /// Its division takes any divisor, and not only those whose reciprocal is a normal number.
  bool full_range_division = false;
};

Profile profile_of(const Target& target);

}  // namespace heddle
