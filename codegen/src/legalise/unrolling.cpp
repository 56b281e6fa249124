// Told to unroll a loop whose start it does not know, Mesa makes a copy for each value up to the
// end, and can take all of the host's memory.
#include "heddle/ir/detail/op_table.hpp"
#include "legalise/passes.hpp"

namespace heddle::detail::inline codegen {

void limit_unroll_hints(LegalProgram& legal) {
  constexpr uint64_t kMostCopies = 4096;
  Program& program = legal.program;
  std::vector<uint64_t> copies = {1};  // Of each open block's body.
  for (Id id = 0; id < program.nodes.size(); ++id) {
    Node& node = program.nodes[id];
    if (closes_block(node.op)) copies.pop_back();
    if (opens_block(node.op)) copies.push_back(copies.back());
    if (node.op != Opcode::for_ || Unroll(node.immediates[1]) != Unroll::always) continue;
    const Node& start = program.nodes[program.operands_of(id)[0]];
    const Node& end = program.nodes[program.operands_of(id)[1]];
    const uint64_t step = node.immediates[0];
    const uint64_t iterations = (end.immediates[0] - start.immediates[0] + step - 1) / step;
    if (start.op == Opcode::constant && end.op == Opcode::constant &&
        copies.back() * iterations <= kMostCopies) {
      copies.back() *= iterations;
    } else {
      node.immediates[1] = uint32_t(Unroll::automatic);
    }
  }
}

}  // namespace heddle::detail::inline codegen
