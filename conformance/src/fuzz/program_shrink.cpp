#include "program_shrink.hpp"

#include <algorithm>

#include "heddle/ir/detail/evaluate.hpp"
#include "heddle/ir/detail/op_table.hpp"
#include "heddle/ir/detail/rewriter.hpp"
#include "program_writer.hpp"

namespace heddle::detail::inline conformance {
namespace {

bool is_guard(const Program& program, Id id) {
  return program.regions[program.nodes[id].region].name == kGuard;
}

/// The ranges of nodes [first, last) that may be left out.
std::vector<std::pair<Id, Id>> statements(const Program& program) {
  const std::vector<Id> ends = block_ends(program);
  std::vector<std::pair<Id, Id>> found;
  for (Id id = 0; id < program.nodes.size(); ++id) {
    const Opcode op = program.nodes[id].op;
    if (opens_block(op)) {
      const Id last = program.nodes[ends[id]].op == Opcode::else_ ? ends[ends[id]] : ends[id];
      found.emplace_back(id, last + 1);
    } else if (is_store(op) || op == Opcode::print || op == Opcode::barrier ||
               (op >= Opcode::atomic_add && op <= Opcode::wait_copies) ||
               ((op == Opcode::set || op == Opcode::var) && !is_guard(program, id))) {
      found.emplace_back(id, id + 1);
    }
  }
  return found;
}

/// Nothing if what is left is no program, as when it uses a value that has gone.
std::optional<Program> edited(
    const Program& program,
    const std::function<std::optional<Expr>(Builder&, Id, std::span<const Expr> operands)>&
        replace) try {
  Builder builder(program.name);
  return rewrite(program, builder, [&](Id id, std::span<const Expr> operands) {
    return replace(builder, id, operands);
  });
} catch (const Error& error) {
  if (error.kind() != ErrorKind::input) throw;
  return std::nullopt;
}

std::optional<Program> without_nodes(const Program& program,
                                     std::span<const std::pair<Id, Id>> ranges) {
  std::vector<bool> gone(program.nodes.size());
  for (const auto& [first, last] : ranges)
    std::fill(gone.begin() + first, gone.begin() + last, true);
  return edited(program, [&](Builder&, Id id, std::span<const Expr>) {
    return gone[id] ? std::optional(Expr()) : std::nullopt;
  });
}

/// With one value replaced by an operand of its own, or past the last of those by 1.
std::optional<Program> bypassing(const Program& program, Id value, size_t operand) {
  return edited(
      program, [&](Builder& builder, Id id, std::span<const Expr> operands) -> std::optional<Expr> {
        if (id != value) return std::nullopt;
        const Scalar type = program.nodes[id].type.scalar;
        return operand < operands.size() ? operands[operand]
                                         : constant_bits(builder, type, to_bits(type, 1));
      });
}

size_t weight(const Program& program) {
  return std::ranges::count_if(program.nodes,
                               [](const Node& node) { return node.op != Opcode::constant; });
}

}  // namespace

void offer_smaller(const Program& program, const std::function<bool(Program smaller)>& offer) {
  const auto is_taken = [&](std::optional<Program> smaller) {
    return smaller && weight(*smaller) < weight(program) && offer(std::move(*smaller));
  };
  const std::vector<std::pair<Id, Id>> ranges = statements(program);
  for (size_t count = std::max<size_t>(ranges.size() / 2, 1); count > 0; count /= 2) {
    for (size_t stop = ranges.size(); stop >= count; stop -= count) {
      if (is_taken(without_nodes(program, std::span(ranges).subspan(stop - count, count)))) return;
    }
  }
  for (auto id = Id(program.nodes.size()); id-- > end_of_launch_values(program);) {
    const Node& node = program.nodes[id];
    const Effect effect = info(node.op).effect;
    if (!node.type.is_scalar() || is_guard(program, id) ||
        (effect != Effect::pure && effect != Effect::reads))
      continue;
    const std::span<const Id> operands = program.operands_of(id);
    for (size_t i = operands.size() + 1; i-- > 0;) {
      const bool fits = i == operands.size() || program.nodes[operands[i]].type == node.type;
      if (fits && is_taken(bypassing(program, id, i))) return;
    }
  }
}

}  // namespace heddle::detail::inline conformance
