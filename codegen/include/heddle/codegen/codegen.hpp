// From a program to code for a target. None of this needs a device.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "heddle/ir/program.hpp"
#include "heddle/ir/target.hpp"

namespace heddle {

/// A u32 parameter that legalisation adds after the program's own, and the launch supplies.
struct ImplicitParam {
  enum class Kind : uint8_t {
    /// Buffer `index` is bound this many bytes early, at a multiple of `binding_alignment`.
    misalignment,
    /// Added to the workgroup id on axis `index`, so that a large grid can go in pieces.
    first_group,
  };
  Kind kind;
  uint32_t index;
};

/// The part of one of a launch's buffers that a binding reaches. It counts from where the buffer is
/// bound, which is early by its `misalignment`.
struct BoundRange {
  uint32_t buffer = 0;
  uint64_t start = 0;
  uint64_t max_bytes = 0;
};

/// A program that uses only what its target has.
struct LegalProgram {
  Program program;
  Target target;
  std::vector<ImplicitParam> implicit_params;
  /// For each binding. A buffer that is split has more of them, after those of all the buffers.
  std::vector<BoundRange> ranges;
  uint32_t workgroup_bytes = 0;
  /// What a CUDA launch must ask for: all of that once it passes 48 KiB, and otherwise 0.
  uint32_t dynamic_workgroup_bytes = 0;
  /// It must run with full subgroups of `target.subgroup_size`.
  bool uses_subgroups = false;
  /// What the target lacks and the program had to spell out, in words.
  std::vector<std::string> emulated;

  /// The most bytes that the kernel reaches in one of a launch's buffers.
  uint64_t reach(uint32_t buffer) const;
};

/// Verifies, simplifies and lowers. Fails as `unsupported` past one of the target's limits.
LegalProgram legalise(const Program& program, const Target& target);

/// GLSL for a Vulkan target and CUDA C for a CUDA one. The arguments (in GLSL, push constants) are
/// the buffers' addresses, where the target has those, and then the parameters.
std::string to_source(const LegalProgram& legal);
/// The name of the function that `to_source` defines.
std::string entry_point(const LegalProgram& legal);

/// Compiles a compute shader for Vulkan 1.1, validates it and optimises it.
std::vector<uint32_t> compile_glsl(std::string_view source);
std::string disassemble_spirv(std::span<const uint32_t> spirv);

struct CudaBinary {
  std::string ptx;
  std::string cubin;
  std::string log;  ///< With ptxas's counts of registers and spills.
};

/// Compiles for an architecture such as `sm_80`. Fails as `toolchain` without NVRTC.
CudaBinary compile_cuda(std::string_view source, std::string_view arch);

}  // namespace heddle
