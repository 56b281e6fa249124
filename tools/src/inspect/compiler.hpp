// The compilers that `heddle inspect` asks about a kernel.
#pragma once

#include <functional>
#include <utility>

#include "heddle/codegen/codegen.hpp"
#include "heddle/ir/occupancy.hpp"
#include "listing.hpp"

namespace heddle::tools {

/// What a compiler made of one kernel. Registers and their bytes are those of one invocation.
struct KernelFacts {
  uint32_t shared_bytes = 0;
  std::optional<uint32_t> registers, spill_bytes;
  std::optional<uint32_t> local_bytes;  ///< Spills, and arrays that could not stay in registers.
  std::optional<Occupancy> occupancy;
  std::vector<std::pair<std::string, double>> statistics;  ///< Under the compiler's own names.
  Listing listing;
};

/// Sentences on what is missing from a report, or differs from what was asked for.
using Notes = std::vector<std::string>;

struct Compiler {
  std::string name;
  /// What to build for: the target that was asked for, less what this compiler lacks.
  Target target;
  std::function<KernelFacts(const LegalProgram&, Notes&)> examine;
};

/// Fails as `toolchain` without NVRTC.
Compiler cuda_compiler(const Target& target);
/// `device` is the id of the device whose target this is, or empty.
Compiler vulkan_compiler(Target target, const std::string& device, Notes& notes);

}  // namespace heddle::tools
