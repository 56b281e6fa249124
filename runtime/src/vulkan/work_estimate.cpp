#include "vulkan/work_estimate.hpp"

#include <algorithm>
#include <cmath>

#include "heddle/ir/detail/evaluate.hpp"
#include "heddle/ir/detail/facts.hpp"
#include "heddle/ir/detail/op_table.hpp"

namespace heddle::detail::inline runtime {
namespace {

/// For an end that nothing bounds. A guess as long as its buffers would cut short work to shreds.
constexpr double kUnknownIterations = 256;

bool is_loop(Opcode op) { return op == Opcode::for_ || op == Opcode::while_; }

/// In arithmetic instructions.
double cost_of(const Program& program, const Node& node) {
  constexpr double kStorageAccess = 16;
  // 16×16×16 products among 32 lanes, on units that are four times as fast as those.
  constexpr double kMatrixProduct = 32;
  if (node.op == Opcode::mma) return kMatrixProduct;
  if (info(node.op).immediates[0] == "buffer" &&
      program.buffers[node.immediates[0]].space == Space::storage)
    return kStorageAccess;
  const bool is_free = info(node.op).effect == Effect::floating || node.op == Opcode::pack ||
                       node.op == Opcode::extract || node.op == Opcode::var ||
                       node.op == Opcode::get || node.op == Opcode::set;
  return is_free ? 0 : 1;
}

/// Sharper than `derive_facts`, which must hold even where a difference wraps.
Facts likely_facts(const Program& program, Id id, std::span<const Facts> earlier) {
  const Node& node = program.nodes[id];
  if (!is_arithmetic(node.op)) return derive_facts(program, id, earlier);
  const std::span<const Id> operands = program.operands_of(id);
  std::array<Facts, 3> in = {Facts::exactly(0), Facts::exactly(0), Facts::exactly(0)};
  std::ranges::transform(operands, in.begin(), [&](Id operand) { return earlier[operand]; });
  if (std::ranges::all_of(in, &Facts::is_constant)) {
    return Facts::exactly(evaluate(node.op, node.type.scalar,
                                   program.nodes[operands[0]].type.scalar, in[0].low, in[1].low,
                                   in[2].low));
  }
  if (node.op == Opcode::select && in[0].is_constant()) return in[in[0].low != 0 ? 1 : 2];
  if (node.op == Opcode::sub && node.type == u32 && in[0].high >= in[1].low)
    return {in[0].low - std::min(in[0].low, in[1].high), in[0].high - in[1].low};
  return derive_facts(program, id, earlier);
}

double iterations_between(const Facts& start, const Facts& end, uint32_t step,
                          uint64_t largest_bytes) {
  const uint64_t length = end.high - std::min(end.high, start.low);
  const bool is_bounded = (start.is_constant() && end.is_constant()) || length <= largest_bytes;
  return is_bounded ? std::ceil(double(length) / step) : kUnknownIterations;
}

}  // namespace

WorkEstimate::WorkEstimate(const Program& program) : loops_(1) {
  std::vector<size_t> enclosing = {0};  // The innermost loop of each open block.
  for (Id id = 0; id < program.nodes.size(); ++id) {
    const Node& node = program.nodes[id];
    if (is_loop(node.op)) loops_.push_back({id, enclosing.back()});
    if (opens_block(node.op))
      enclosing.push_back(is_loop(node.op) ? loops_.size() - 1 : enclosing.back());
    loops_[enclosing.back()].instructions += cost_of(program, node);
    if (closes_block(node.op)) enclosing.pop_back();
  }

  std::vector<bool> decides(program.nodes.size());
  for (Id id = Id(program.nodes.size()); id-- > 0;) {
    const Opcode op = program.nodes[id].op;
    if (!decides[id] && !is_loop(op)) continue;
    deciding_.push_back(id);
    if (info(op).effect == Effect::reads) continue;
    for (const Id operand : program.operands_of(id)) decides[operand] = true;
  }
  std::ranges::reverse(deciding_);
}

double WorkEstimate::of_workgroup(const Program& program, std::span<const uint32_t> params,
                                  const std::array<uint32_t, 3>& grid,
                                  uint64_t largest_bytes) const {
  // Where workgroups differ, as under a causal mask, the longest is at one end of the grid.
  return program.workgroup.size() *
         std::max(
             at_group(program, params, {0, 0, 0}, largest_bytes),
             at_group(program, params, {grid[0] - 1, grid[1] - 1, grid[2] - 1}, largest_bytes));
}

double WorkEstimate::at_group(const Program& program, std::span<const uint32_t> params,
                              const std::array<uint32_t, 3>& group, uint64_t largest_bytes) const {
  std::vector<Facts> facts(deciding_.empty() ? 0 : deciding_.back() + 1);
  std::vector<double> runs = {1};  // How often the body of each loop runs.
  double total = loops_[0].instructions;
  const auto enter_loop = [&](double iterations) {
    const Loop& loop = loops_[runs.size()];
    runs.push_back(runs[loop.outer] * iterations);
    total += runs.back() * loop.instructions;
  };
  for (const Id id : deciding_) {
    const Node& node = program.nodes[id];
    switch (node.op) {
      case Opcode::param: facts[id] = Facts::exactly(params[node.immediates[0]]); break;
      case Opcode::group_id: facts[id] = Facts::exactly(group[node.immediates[0]]); break;
      case Opcode::local_index: facts[id] = Facts::exactly(0); break;
      // Nothing tells how long it goes on, and the ops keep it for searches and for rare paths.
      case Opcode::while_: enter_loop(1); break;
      case Opcode::for_: {
        const std::span<const Id> bounds = program.operands_of(id);
        const uint32_t step = node.immediates[0];
        const double iterations =
            iterations_between(facts[bounds[0]], facts[bounds[1]], step, largest_bytes);
        enter_loop(iterations);
        // Its middle iteration stands for all, where an inner loop's length follows the index.
        facts[id] = Facts::exactly(facts[bounds[0]].low + uint32_t(iterations / 2) * step);
        break;
      }
      default: facts[id] = likely_facts(program, id, facts);
    }
  }
  return total;
}

}  // namespace heddle::detail::inline runtime
