// In a loop that asks for it, each iteration takes its loads from variables that the iteration
// before filled. The last iteration loads its own again, since the next may lie outside the buffer.
#include <algorithm>
#include <unordered_map>

#include "heddle/ir/detail/op_table.hpp"
#include "heddle/ir/detail/rewriter.hpp"
#include "legalise/passes.hpp"

namespace heddle::detail::inline codegen {
namespace {

bool prefetches(const Node& node) { return node.op == Opcode::for_ && node.immediates[2] != 0; }

class Prefetcher {
 public:
  explicit Prefetcher(const Program& source)
      : source_(source),
        ends_(block_ends(source)),
        builder_(source.name),
        rewriter_(source, builder_) {}

  Program run() {
    rewriter_.replay(0, Id(source_.nodes.size()),
                     [this](Id id, std::span<const Expr> operands) -> std::optional<Expr> {
                       if (prefetches(source_.nodes[id]))
                         return open_loop(id, operands[0], operands[1]);
                       const auto found = fetched_.find(id);
                       return found == fetched_.end() ? std::nullopt : std::optional(found->second);
                     });
    return rewriter_.finish();
  }

 private:
  /// What every iteration computes from the counter and from values made before the loop:
  /// arithmetic, and the loads from read-only buffers that need only that.
  std::vector<Id> foreseeable(Id loop) const {
    std::vector<Id> nodes;
    for (Id id = loop + 1; id < ends_[loop]; ++id) {
      const Node& node = source_.nodes[id];
      while (ends_[id] != kNoId) id = ends_[id];
      const bool loads = is_load(node.op) &&
                         source_.buffers[node.immediates[0]].space == Space::storage &&
                         source_.buffers[node.immediates[0]].access == Access::read;
      const auto is_known = [&](Id operand) {
        return operand <= loop ||
               (std::ranges::binary_search(nodes, operand) && !is_load(source_.nodes[operand].op));
      };
      if ((loads || is_arithmetic(node.op)) &&
          std::ranges::all_of(source_.operands_of(id), is_known))
        nodes.push_back(id);
    }
    return nodes;
  }

  Expr open_loop(Id loop, Expr start, Expr end) {
    const std::vector<Id> nodes = foreseeable(loop);
    std::vector<std::pair<Id, Var>> held;
    for (const Id id : nodes) {
      const Type type = source_.nodes[id].type;
      if (!is_load(source_.nodes[id].op)) continue;
      const std::vector<Expr> zeros(
          type.cols, builder_.constant(size_of(type.scalar) == 4 ? type.scalar : u32, 0));
      held.emplace_back(id, builder_.var(pack(zeros), "fetched"));
    }
    const auto fetch = [&](Expr counter) {
      rewriter_[loop] = counter;
      for (const Id id : nodes) rewriter_.replay(id, id + 1);
      for (const auto& [id, variable] : held)
        variable.set(size_of(source_.nodes[id].type.scalar) == 4 ? rewriter_[id]
                                                                 : cast(u32, rewriter_[id]));
    };
    builder_.if_(start < end, [&] { fetch(start); });
    const uint32_t step = source_.nodes[loop].immediates[0];
    const Expr counter =
        emit(builder_, Opcode::for_, u32, {start, end}, {step, source_.nodes[loop].immediates[1]});
    for (const auto& [id, variable] : held)
      fetched_[id] = cast(source_.nodes[id].type.scalar, variable.get());
    fetch(select(end - counter > step, counter + step, counter));
    return counter;
  }

  const Program& source_;
  std::vector<Id> ends_;
  Builder builder_;
  Rewriter rewriter_;
  std::unordered_map<Id, Expr> fetched_;
};

}  // namespace

void prefetch_loads(LegalProgram& legal) {
  if (has_node(legal.program, prefetches)) legal.program = Prefetcher(legal.program).run();
}

}  // namespace heddle::detail::inline codegen
