// On a CPU with eight lanes a shuffle is one instruction, and a table's load is one for each lane.
// So the lanes hold a small table between them, wherever all of them look it up together.
#include <map>

#include "heddle/ir/detail/rewriter.hpp"
#include "heddle/ir/profile.hpp"
#include "legalise/passes.hpp"
#include "legalise/uniformity.hpp"

namespace heddle::detail::inline codegen {
namespace {

constexpr uint32_t kLanes = 8;

/// An entry of a table, after any casts.
struct Lookup {
  Expr index;
  Scalar type;
  std::vector<uint32_t> entries;

  Expr by_shuffles() const {
    Builder& builder = index.builder();
    const Expr lane = builder.local_index() % kLanes;
    Expr found;
    for (size_t first = 0; first < entries.size(); first += kLanes) {
      Expr held = builder.constant(u32, entries[first]);
      for (size_t i = first + 1; i < std::min(first + kLanes, entries.size()); ++i)
        held = select(lane == i - first, entries[i], held);
      const Expr fetched = shuffle(held, index % kLanes, kLanes);
      found = first == 0 ? fetched : select((index & kLanes) == 0, found, fetched);
    }
    return bitcast(type, found);
  }
};

}  // namespace

void shuffle_tables(LegalProgram& legal) {
  const Program& program = legal.program;
  const auto reads_small_table = [&](const Node& node) {
    return node.op == Opcode::load && node.type.is_scalar() &&
           program.buffers[node.immediates[0]].space == Space::table &&
           program.buffers[node.immediates[0]].values.size() <= size_t{2} * kLanes;
  };
  const uint32_t invocations = program.workgroup.size();
  if (!profile_of(legal.target).slow_gathers || legal.target.subgroup_size != kLanes ||
      invocations % kLanes != 0 || invocations / kLanes > legal.target.max_subgroups ||
      !has_node(program, reads_small_table))
    return;

  const std::vector<bool> by_all = reached_by_all(program);
  std::map<Id, Lookup> lookups;
  Builder builder(program.name);
  legal.program =
      rewrite(program, builder, [&](Id id, std::span<const Expr> operands) -> std::optional<Expr> {
        const Node& node = program.nodes[id];
        const Scalar type = node.type.scalar;
        if (!by_all[id]) return std::nullopt;
        if (reads_small_table(node)) {
          lookups[id] = {operands[0], type, program.buffers[node.immediates[0]].values};
        } else if (node.op == Opcode::cast && lookups.contains(program.operands_of(id)[0])) {
          Lookup lookup = lookups.at(program.operands_of(id)[0]);
          // Between integers a cast may wrap, which `to_bits` does not do.
          if (type != f32 && (type != i32 || lookup.type == u32)) return std::nullopt;
          for (uint32_t& entry : lookup.entries)
            entry = to_bits(type, from_bits(lookup.type, entry));
          lookup.type = type;
          lookups[id] = lookup;
        } else {
          return std::nullopt;
        }
        return size_of(type) == 4 ? std::optional(lookups[id].by_shuffles()) : std::nullopt;
      });
}

}  // namespace heddle::detail::inline codegen
