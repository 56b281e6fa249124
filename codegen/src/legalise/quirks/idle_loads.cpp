// lavapipe masks lanes off rather than jump, and makes a load whose address they all share even
// with none left on. That happens in the rest of a loop's body after the last lane has left it, and
// in an arm of a few instructions. A descriptor checks such a load's bounds, but an address does
// not. So loop bodies become arms, and the loads of short arms are kept within their buffers.
#include <algorithm>

#include "heddle/ir/detail/i64.hpp"
#include "heddle/ir/detail/op_table.hpp"
#include "heddle/ir/detail/rewriter.hpp"
#include "legalise/quirks/quirks.hpp"

namespace heddle::detail::inline codegen {
namespace {

/// Counts the loads from storage in any range of nodes.
class Loads {
 public:
  explicit Loads(const Program& program) : before_(1) {
    for (const Node& node : program.nodes) {
      const bool loads =
          is_load(node.op) && program.buffers[node.immediates[0]].space == Space::storage;
      before_.push_back(before_.back() + (loads ? 1 : 0));
    }
  }
  uint32_t between(Id first, Id last) const { return before_[last] - before_[first]; }
  bool has(Id id) const { return between(id, id + 1) != 0; }

 private:
  std::vector<uint32_t> before_;
};

/// Puts what follows each loop's test under a condition that always holds, but not visibly.
class LoopGuard {
 public:
  explicit LoopGuard(const Program& source)
      : source_(source),
        ends_(block_ends(source)),
        loads_(source),
        builder_(source.name),
        rewriter_(source, builder_) {}

  Program run() {
    replay(0, Id(source_.nodes.size()));
    return rewriter_.finish();
  }

 private:
  /// Stops at a `break_unless` that is not in an inner block, and gives where it stopped.
  Id replay(Id id, Id last) {
    while (id < last && source_.nodes[id].op != Opcode::break_unless) {
      const Opcode op = source_.nodes[id].op;
      const Id end = ends_[id];
      rewriter_.replay(id, id + 1);
      if (end != kNoId && loads_.between(id, end) == 0) {
        rewriter_.replay(id + 1, end);
      } else if (op == Opcode::for_) {
        guard_for(id);
      } else if (op == Opcode::while_) {
        guard_while(id);
      } else if (end != kNoId) {
        replay(id + 1, end);
      }
      id = end != kNoId ? end : id + 1;
    }
    return id;
  }

  /// If the driver unrolls the loop, this condition folds away.
  void guard_for(Id loop) {
    rewriter_.enter_region_of(loop);
    builder_.if_(rewriter_[loop] != rewriter_[source_.operands_of(loop)[1]],
                 [&] { replay(loop + 1, ends_[loop]); });
  }

  void guard_while(Id loop) {
    const Id end = ends_[loop];
    const Id test = replay(loop + 1, end);
    if (test == end) return;
    rewriter_.replay(test, test + 1);
    rewriter_.enter_region_of(loop);
    const Var goes_on = builder_.var(false, "goes_on");
    // No square is 2 more than a multiple of 4. Each loop has its own, or one would prove the next.
    const Expr group = builder_.group_id(0);
    builder_.if_(group * group != 4 * loop + 2, [&] { replay_iteration(test + 1, end, goes_on); });
    emit(builder_, Opcode::break_unless, {}, {goes_on.get()});
  }

  /// A `break_unless` cannot stand in an arm, so each later one becomes an arm itself.
  void replay_iteration(Id first, Id end, const Var& goes_on) {
    const Id test = replay(first, end);
    if (test == end) return goes_on.set(true);
    builder_.if_(rewriter_[source_.operands_of(test)[0]],
                 [&] { replay_iteration(test + 1, end, goes_on); });
  }

  const Program& source_;
  std::vector<Id> ends_;
  Loads loads_;
  Builder builder_;
  Rewriter rewriter_;
};

/// The loads whose innermost arm the driver may run with no branch round it.
std::vector<bool> loads_in_short_arms(const Program& program) {
  // It does that below 8 instructions. However it merges and folds so many loads, more are left.
  constexpr uint32_t kFewestInLongArm = 16;
  const std::vector<Id> ends = block_ends(program);
  const Loads loads(program);
  std::vector<bool> found(program.nodes.size());
  std::vector<bool> is_short = {false};  // Of each open block.
  for (Id id = 0; id < program.nodes.size(); ++id) {
    const Opcode op = program.nodes[id].op;
    if (closes_block(op) || op == Opcode::else_) is_short.pop_back();
    if (op == Opcode::if_ || op == Opcode::else_) {
      is_short.push_back(loads.between(id, ends[id]) < kFewestInLongArm);
    } else if (opens_block(op)) {
      is_short.push_back(is_short.back());
    }
    found[id] = loads.has(id) && is_short.back();
  }
  return found;
}

/// The offset and the base of a load, kept within `bytes`.
std::array<Expr, 2> clamp_with_base(Expr offset, Expr base, Expr bytes) {
  const Position end = split_position(bytes, 1);
  base = min(base, end.base);
  const Expr room = min(end.base - base, UINT32_MAX / kBaseBytes) * kBaseBytes + end.offset;
  return {min(offset, room), base};
}

Program clamp_loads(const Program& source, const Target& target) {
  const std::vector<bool> clamps = loads_in_short_arms(source);
  Builder builder(source.name);
  Rewriter rewriter(source, builder);
  rewriter.replay(0, Id(source.nodes.size()),
                  [&](Id id, std::span<const Expr> operands) -> std::optional<Expr> {
                    if (!clamps[id]) return std::nullopt;
                    const Node& node = source.nodes[id];
                    const BufferDecl& buffer = source.buffers[node.immediates[0]];
                    // A buffer may be bound early. Its allocation has spare bytes at the end.
                    Expr limit = rewriter[buffer.count] + target.binding_alignment;
                    if (has_base(node)) {
                      const Expr bytes = cast(i64, limit) * size_of(buffer.type);
                      return rewriter.copy(id, clamp_with_base(operands[0], operands[1], bytes));
                    }
                    if (node.op == Opcode::load_bytes) limit = limit * size_of(buffer.type);
                    return rewriter.copy(id, std::array{min(operands[0], cast(u32, limit))});
                  });
  return rewriter.finish();
}

}  // namespace

void guard_idle_loads(LegalProgram& legal) {
  legal.program = clamp_loads(LoopGuard(legal.program).run(), legal.target);
}

}  // namespace heddle::detail::inline codegen
