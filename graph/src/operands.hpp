// How an op's operands appear in its programs. A plane is the buffer `x` or `x.scales`, a named
// dimension the parameter `m`, and a stride that is not implied the parameter `x.stride0`.
#pragma once

#include <compare>
#include <string>
#include <vector>

#include "heddle/graph/compiled_op.hpp"

namespace heddle::detail::inline graph {

/// What a kernel assumes of where a plane lies.
struct PlaneLayout {
  uint32_t alignment = 16;
  /// Strides are parameters, each a multiple of this many elements. 0: the plane is contiguous.
  uint32_t stride_multiple = 0;
  /// The strides themselves, for a kernel that has no room for them among its parameters.
  std::vector<int64_t> fixed_strides = {};

  static PlaneLayout of(const Tensor::PlaneView& plane);
  friend auto operator<=>(const PlaneLayout&, const PlaneLayout&) = default;
};

/// By buffer name. A plane with no entry has the default layout.
using Layouts = Named<PlaneLayout>;

std::string stride_param(std::string_view buffer, size_t axis);
/// The stride that a kernel is given: 0 on an axis where it cannot matter.
int64_t effective_stride(const View& view, size_t axis);

/// Refuses an operand whose offsets would not fit the IR's 32 bits.
void check_addressable(const OpEntry& op, const OpCall& call);
/// `wanted` with the settings that it leaves out filled in, or without it the rule's choice.
Schedule choose_schedule(const OpEntry& op, const OpCall& call, const Target& target,
                         const std::optional<Schedule>& wanted);
std::vector<Program> build(const OpEntry& op, const OpCall& call, const Target& target,
                           const Schedule& schedule, const Layouts& layouts);

}  // namespace heddle::detail::inline graph
