#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace heddle::tools {

/// How much of a kernel one unit of a card can hold at once.
struct Occupancy {
  std::string unit;  ///< NVIDIA's `SM` or AMD's `SIMD`.
  uint32_t subgroups = 0;
  uint32_t max_subgroups = 0;
  std::optional<uint32_t> workgroups;
  /// Each of `warps`, `workgroups`, `registers` and `shared_memory` that allows no more.
  std::vector<std::string> limited_by;
};

/// Nothing for an architecture whose limits are not known.
std::optional<Occupancy> cuda_occupancy(std::string_view arch, uint32_t threads, uint32_t registers,
                                        uint32_t shared_bytes);

}  // namespace heddle::tools
