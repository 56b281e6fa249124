// On a CPU, a load whose address differs between lanes is a gather, which takes several times as
// long as a plain load and a blend for each lane. So, where the workgroup is one subgroup, all
// lanes work out each lane's address, load from it, and keep their own.
#include <algorithm>

#include "heddle/ir/detail/op_table.hpp"
#include "heddle/ir/detail/rewriter.hpp"
#include "heddle/ir/profile.hpp"
#include "legalise/passes.hpp"
#include "legalise/uniformity.hpp"

namespace heddle::detail::inline codegen {
namespace {

/// What a value visibly depends on, least first.
enum class Depends : uint8_t { on_workgroup, on_lane, on_more };

bool reads_constant_memory(const Program& program, const Node& node) {
  return is_load(node.op) && program.buffers[node.immediates[0]].space == Space::storage &&
         program.buffers[node.immediates[0]].access == Access::read;
}

/// The loads in loops that can be made for each lane.
std::vector<bool> find_gathers(const Program& program, std::vector<Depends>& depends) {
  // Elsewhere, the address of a lane that stays out may lie outside the buffer.
  const std::vector<bool> by_all = reached_by_all(program);
  const std::vector<Id> ends = block_ends(program);
  std::vector<bool> gathers(program.nodes.size());
  Id loop_end = 0;
  for (Id id = 0; id < program.nodes.size(); ++id) {
    const Node& node = program.nodes[id];
    Depends most = node.op == Opcode::local_index ? Depends::on_lane : Depends::on_workgroup;
    for (const Id operand : program.operands_of(id)) most = std::max(most, depends[operand]);
    const bool loads = reads_constant_memory(program, node) && by_all[id];
    const bool counts = node.op == Opcode::for_ && most == Depends::on_workgroup;
    if (counts) loop_end = std::max(loop_end, ends[id]);
    depends[id] = info(node.op).effect <= Effect::pure || loads || counts ? most : Depends::on_more;
    gathers[id] = loads && most == Depends::on_lane && id < loop_end;
  }
  return gathers;
}

/// The value, of these, that belongs to the lane that asks.
Expr own(const std::vector<Expr>& of_each_lane) {
  const Expr lane = of_each_lane[0].builder().local_index();
  Expr value = of_each_lane[0];
  for (uint32_t i = 1; i < of_each_lane.size(); ++i)
    value = select(lane == i, of_each_lane[i], value);
  return value;
}

}  // namespace

void replace_gathers(LegalProgram& legal) {
  const Program& program = legal.program;
  const uint32_t lanes = legal.target.subgroup_size;
  // Through a descriptor, each plain load would check its bounds.
  if (!profile_of(legal.target).slow_gathers || !legal.target.device_addresses ||
      program.workgroup.size() != lanes)
    return;
  std::vector<Depends> depends(program.nodes.size());
  const std::vector<bool> gathers = find_gathers(program, depends);
  std::vector<bool> is_repeated = gathers;
  uint64_t repeated = 0;
  for (Id id = Id(program.nodes.size()); id-- > 0;) {
    if (!is_repeated[id]) continue;
    repeated += uint64_t{lanes} * program.nodes[id].type.cols;
    for (const Id operand : program.operands_of(id))
      is_repeated[operand] = depends[operand] == Depends::on_lane;
  }
  // The driver would take too long to compile more.
  constexpr uint64_t kMostRepeated = 8192;
  if (repeated == 0 || repeated > kMostRepeated) return;

  Builder builder(program.name);
  Rewriter rewriter(program, builder);
  std::vector<std::vector<Expr>> of_lanes(program.nodes.size());
  rewriter.replay(0, Id(program.nodes.size()), [&](Id id, std::span<const Expr> given) {
    for (uint32_t lane = 0; is_repeated[id] && lane < lanes; ++lane) {
      std::vector<Expr> operands(given.begin(), given.end());
      for (size_t i = 0; i < operands.size(); ++i) {
        const Id operand = program.operands_of(id)[i];
        if (is_repeated[operand]) operands[i] = of_lanes[operand][lane];
      }
      of_lanes[id].push_back(program.nodes[id].op == Opcode::local_index
                                 ? builder.constant(u32, lane)
                                 : rewriter.copy(id, operands));
    }
    return gathers[id] ? std::optional(own(of_lanes[id])) : std::nullopt;
  });
  legal.program = rewriter.finish();
  // The driver knows a subgroup's lane numbers as it compiles, and so the blends' masks.
  legal.uses_subgroups = true;
}

}  // namespace heddle::detail::inline codegen
