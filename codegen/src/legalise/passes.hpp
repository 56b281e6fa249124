// The steps of legalisation, in the order that they run. Each replaces `legal.program`.
#pragma once

#include <functional>
#include <string_view>

#include "heddle/codegen/codegen.hpp"
#include "heddle/ir/builder.hpp"

namespace heddle::detail::inline codegen {

/// Gives each buffer one binding, as far as the target and its accesses reach.
void bind_whole_buffers(LegalProgram& legal);
/// Fragments become the operands of matrix instructions, or each lane's own scalars and FMAs.
void lower_fragments(LegalProgram& legal);
/// Small tables are held by the lanes of a subgroup and read by shuffles, on a CPU.
void shuffle_tables(LegalProgram& legal);
/// Reductions become shuffles, and shuffles wider than the device's go through workgroup memory.
void lower_subgroups(LegalProgram& legal);
/// Loads and stores become ones of words and aligned vectors, and copies synchronous if need be.
void lower_memory(LegalProgram& legal);
/// Values narrower than 32 bits are carried in words.
void lower_narrow_types(LegalProgram& legal);
/// Without device addresses, spreads large buffers over several bindings, and removes bases.
void split_buffers(LegalProgram& legal);
/// Makes floats of small integers without converting, and f16s two at a time, on CUDA.
void speed_up_conversions(LegalProgram& legal);
/// Moves loads an iteration earlier in the loops that ask for it.
void prefetch_loads(LegalProgram& legal);
/// In loops, a load whose address depends on the lane becomes a plain one for each lane, on a CPU.
void replace_gathers(LegalProgram& legal);
/// Spells out the arithmetic that the target lacks or leaves undefined.
void lower_arithmetic(LegalProgram& legal);
/// Lets a grid that may pass the target's limit be launched in pieces.
void lower_grid(LegalProgram& legal);
/// Sets apart the terms of each byte offset that no loop changes, and lets bounds checks share
/// their additions, on CUDA.
void regroup_addresses(LegalProgram& legal);
/// Works round the faults of known drivers. The simplifier would undo that, so it may not follow.
void mend_quirks(LegalProgram& legal);
/// Moves constants from byte offsets into the accesses, where they cost no instruction.
void fold_displacements(LegalProgram& legal);
/// Keeps `Unroll::always` only on loops whose iterations are known and few.
void limit_unroll_hints(LegalProgram& legal);

/// Declares a new parameter, under another name if the program already uses this one.
Expr add_implicit_param(Builder& builder, Param param);
void note_emulated(LegalProgram& legal, std::string_view what);
bool has_node(const Program& program, const std::function<bool(const Node&)>& matches);

}  // namespace heddle::detail::inline codegen
