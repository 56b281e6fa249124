#include <algorithm>

#include "heddle/ir/detail/facts.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/rewriter.hpp"
#include "legalise/passes.hpp"

namespace heddle::detail::inline codegen {

void lower_grid(LegalProgram& legal) {
  const Program& source = legal.program;
  const std::vector<Facts> facts = analyse(source);
  const auto overflows = [&](const Node& node) {
    return node.op == Opcode::group_id &&
           facts[source.grid[node.immediates[0]]].high > legal.target.max_grid[node.immediates[0]];
  };
  if (!has_node(source, overflows)) return;

  Builder builder(source.name);
  legal.program =
      rewrite(source, builder, [&](Id id, std::span<const Expr>) -> std::optional<Expr> {
        if (!overflows(source.nodes[id])) return std::nullopt;
        const uint32_t axis = source.nodes[id].immediates[0];
        legal.implicit_params.push_back({ImplicitParam::Kind::first_group, axis});
        const Expr first = add_implicit_param(
            builder, {.name = fmt::format("first_group.{}", "xyz"[axis]), .max = facts[id].high});
        return builder.group_id(axis) + first;
      });
}

}  // namespace heddle::detail::inline codegen
