// A program's launch, with formulas where `Commands::launch` has numbers.
#pragma once

#include "heddle/export/export_plan.hpp"

namespace heddle::detail::inline exporter {

/// What a kernel's buffer is bound to.
struct Span {
  size_t buffer;
  Formula start;   ///< A multiple of the target's `binding_alignment`.
  Formula offset;  ///< From there to its first element.
  Formula bytes;
};

/// Adds the launch's requirements. `spans` has one for each storage buffer of the kernel.
ExportPlan::Launch make_launch(ExportPlan& plan, size_t kernel, Formula when,
                               const Program& canonical, const std::vector<Formula>& params,
                               const std::vector<Span>& spans);

/// A requirement that applies only where `when` is not 0.
void require_when(Formula when, Formula holds, const std::string& otherwise);

/// Where an operand's plane must start, if its kernels are built for `declared`.
uint32_t plane_alignment(const Target& target, uint32_t declared);

}  // namespace heddle::detail::inline exporter
