// The report is made as JSON, and its text is written from that, so the two cannot disagree.
#pragma once

#include "../commands.hpp"
#include "../output.hpp"
#include "compiler.hpp"

namespace heddle::tools {

/// `weights` are those that an invocation takes in an iteration of the main loop, or 0.
Json describe_kernel(const LegalProgram& legal, const KernelFacts& facts, uint32_t weights = 0);
/// Runs the subject once on the simulator of a CUDA target, and gives its counts.
Json simulate(Options options, const Target& target);
void print_report(const Json& report);

}  // namespace heddle::tools
