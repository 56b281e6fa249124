// The report is made as JSON, and its text is written from that, so the two cannot disagree.
#pragma once

#include "../output.hpp"
#include "compiler.hpp"

namespace heddle::tools {

Json describe_kernel(const LegalProgram& legal, const KernelFacts& facts);
void print_report(const Json& report);

}  // namespace heddle::tools
