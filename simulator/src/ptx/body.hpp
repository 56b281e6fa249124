// A kernel as one list of instructions: no blocks, no calls and no names.
#pragma once

#include <array>
#include <unordered_map>

#include "ptx/syntax.hpp"

namespace heddle::sim {

/// These are the first registers of every body, and the first slots of every warp.
inline constexpr std::array<std::string_view, 19> kSpecialRegisters = {
    "%ctaid.x",     "%ctaid.y",     "%ctaid.z",     "%tid.x",      "%tid.y",
    "%tid.z",       "%ntid.x",      "%ntid.y",      "%ntid.z",     "%nctaid.x",
    "%nctaid.y",    "%nctaid.z",    "%laneid",      "%warpid",     "%lanemask_eq",
    "%lanemask_lt", "%lanemask_le", "%lanemask_gt", "%lanemask_ge"};

/// Shared addresses start here, so that a null pointer is out of bounds. Banks are unaffected.
inline constexpr uint32_t kSharedStart = 1024;

struct Parameter {
  uint32_t offset = 0;
  uint32_t bytes = 0;
};

/// How much of each kind of memory a kernel declares.
struct Layout {
  std::vector<Parameter> parameters;
  uint32_t parameter_bytes = 0;
  uint32_t local_bytes = 0;
  uint32_t shared_bytes = 0;  ///< Dynamic shared memory starts at this offset.
};

struct Body {
  std::vector<Statement> code;
  std::vector<uint32_t> labels;  ///< The place in `code` of each.
  std::vector<uint32_t> register_bits;
  Layout layout;
};

using GlobalAddresses = std::unordered_map<std::string_view, uint64_t>;

/// Resolves names, and inlines calls. Their parameters become local memory.
Body flatten(const Syntax& syntax, const Function& entry, const GlobalAddresses& globals);

/// A slot holds 32 bits of each lane, and a 64-bit register takes two in a row.
struct SlotMap {
  std::vector<uint32_t> of_register;
  uint32_t count = 0;
  std::vector<bool> is_lent;  ///< For each register, whether a wgmma may hold it while others run.
  std::vector<bool> is_unused = {};  ///< For each register, whether only one statement names it.
};

/// Short-lived registers share slots, which keeps a warp's state in the host's cache.
SlotMap assign_slots(const Body& body);

}  // namespace heddle::sim
