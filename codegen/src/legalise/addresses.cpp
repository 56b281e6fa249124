// An unrolled loop has many addresses that differ by what the loop does not change. NVRTC leaves
// products of sums as they are, and so works each out again in every iteration. Here an offset
// becomes (what stays) + (what changes) + a constant, which costs one addition for each part that
// stays.
#include <algorithm>
#include <map>

#include "heddle/ir/detail/facts.hpp"
#include "heddle/ir/detail/op_table.hpp"
#include "heddle/ir/detail/rewriter.hpp"
#include "legalise/passes.hpp"

namespace heddle::detail::inline codegen {
namespace {

/// A sum of values, each with a factor. It wraps as the offset does.
struct Terms {
  std::map<Id, uint32_t> factors;
  uint32_t constant = 0;

  void add(const Program& program, Id id, uint32_t factor, uint32_t steps) {
    const Node& node = program.nodes[id];
    const std::span<const Id> sides = program.operands_of(id);
    if (node.op == Opcode::constant) {
      constant += factor * node.immediates[0];
    } else if (steps > 0 && node.op == Opcode::add) {
      for (const Id side : sides) add(program, side, factor, steps - 1);
    } else if (steps > 0 && node.op == Opcode::mul &&
               program.nodes[sides[1]].op == Opcode::constant) {
      add(program, sides[0], factor * program.nodes[sides[1]].immediates[0], steps - 1);
    } else {
      factors[id] += factor;
    }
  }
};

/// Whether each value may change from one iteration of a loop to the next.
std::vector<bool> find_changing(const Program& program) {
  std::vector<bool> changes(program.nodes.size());
  for (Id id = 0; id < changes.size(); ++id) {
    changes[id] = info(program.nodes[id].op).effect > Effect::pure ||
                  std::ranges::any_of(program.operands_of(id),
                                      [&](Id operand) { return bool(changes[operand]); });
  }
  return changes;
}

size_t offset_count(Opcode op) {
  if (op == Opcode::copy_bytes_async) return 2;
  return op == Opcode::load_bytes || op == Opcode::store_bytes || op == Opcode::load_matrices ? 1
                                                                                              : 0;
}

/// Bounds checks of the form `base` + a constant < `limit`, where many share those two. Comparing
/// the constant with their difference saves an addition in each.
class SharedBounds {
 public:
  explicit SharedBounds(const Program& program) : program_(program), facts_(analyse(program)) {
    for (Id id = 0; id < program.nodes.size(); ++id) {
      if (const std::optional<Check> check = match(id)) ++counts_[{check->base, check->limit}];
    }
  }

  std::optional<Expr> rewrite(Id id, Rewriter& rewriter) const {
    constexpr uint32_t kFewest = 4;
    const std::optional<Check> check = match(id);
    if (!check || counts_.at({check->base, check->limit}) < kFewest) return std::nullopt;
    return check->added < bitcast(i32, rewriter[check->limit] - rewriter[check->base]);
  }

 private:
  struct Check {
    Id base, limit;
    uint32_t added;
  };

  std::optional<Check> match(Id id) const {
    if (program_.nodes[id].op != Opcode::lt) return std::nullopt;
    const Id sum = program_.operands_of(id)[0];
    const Id limit = program_.operands_of(id)[1];
    if (program_.nodes[sum].op != Opcode::add || program_.nodes[sum].type != u32)
      return std::nullopt;
    const std::span<const Id> terms = program_.operands_of(sum);
    // With all three below 2³¹, neither the sum nor the difference wraps.
    const auto is_small = [&](Id value) { return facts_[value].is_non_negative(); };
    if (!facts_[terms[1]].is_constant() || !std::ranges::all_of(terms, is_small) ||
        !is_small(limit))
      return std::nullopt;
    return Check{terms[0], limit, facts_[terms[1]].low};
  }

  const Program& program_;
  std::vector<Facts> facts_;
  std::map<std::pair<Id, Id>, uint32_t> counts_;
};

}  // namespace

void regroup_addresses(LegalProgram& legal) {
  if (legal.target.api != Api::cuda) return;
  const Program& source = legal.program;
  const std::vector<bool> changes = find_changing(source);
  const SharedBounds bounds(source);
  Builder builder(source.name);
  Rewriter rewriter(source, builder);
  const auto regroup = [&](Id offset) {
    constexpr uint32_t kMaxSteps = 10;
    Terms terms;
    terms.add(source, offset, 1, kMaxSteps);
    std::array sums = {builder.constant(u32, 0), builder.constant(u32, 0)};
    for (const auto& [value, factor] : terms.factors) {
      Expr& sum = sums[changes[value] ? 1 : 0];
      sum = sum + rewriter[value] * factor;
    }
    return sums[0] + sums[1] + terms.constant;
  };
  rewriter.replay(0, Id(source.nodes.size()), [&](Id id, std::span<const Expr> given) {
    if (const std::optional<Expr> check = bounds.rewrite(id, rewriter)) return *check;
    std::vector<Expr> operands(given.begin(), given.end());
    for (size_t i = 0; i < offset_count(source.nodes[id].op); ++i)
      operands[i] = regroup(source.operands_of(id)[i]);
    return rewriter.copy(id, operands);
  });
  legal.program = rewriter.finish();
}

void fold_displacements(LegalProgram& legal) {
  if (!legal.target.device_addresses) return;
  Program& program = legal.program;
  const std::vector<Facts> facts = analyse(program);
  for (Node& node : program.nodes) {
    const bool copies = node.op == Opcode::copy_bytes_async;
    if (node.op != Opcode::load_bytes && node.op != Opcode::store_bytes && !copies) continue;
    Id& offset = program.operands[node.first_operand + (copies ? 1 : 0)];
    if (program.nodes[offset].op != Opcode::add) continue;
    // The 64-bit sum equals the 32-bit one only if that cannot wrap.
    const std::span<const Id> terms = program.operands_of(offset);
    if (!facts[terms[1]].is_constant() ||
        uint64_t{facts[terms[0]].high} + facts[terms[1]].high > UINT32_MAX)
      continue;
    if (copies) {
      program.operands[node.first_operand + 3] = terms[1];
    } else {
      node.immediates[2] = facts[terms[1]].low;
    }
    offset = terms[0];
  }
  program = canonicalise(program);
}

}  // namespace heddle::detail::inline codegen
