#include "mutations.hpp"

#include <algorithm>
#include <cmath>

#include "heddle/ir/detail/checker.hpp"
#include "heddle/ir/detail/draft.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/op_table.hpp"

namespace heddle::mutation {
namespace {

using namespace detail;

bool is_one_of(Opcode op, std::initializer_list<Opcode> ops) {
  return std::ranges::count(ops, op) != 0;
}

/// The nodes that the grid or an effect depends on. The rest only make buffers' counts.
std::vector<bool> working_nodes(const Program& program) {
  std::vector<bool> works(program.nodes.size());
  for (const Id groups : program.grid) works[groups] = true;
  for (Id id = Id(program.nodes.size()); id-- > 0;) {
    works[id] = works[id] || info(program.nodes[id].op).effect == Effect::writes;
    if (!works[id]) continue;
    for (const Id operand : program.operands_of(id)) works[operand] = true;
  }
  return works;
}

void add_bounds(const Program& program, Id id, std::vector<Mutation>& all) {
  using enum Opcode;
  const Opcode op = program.nodes[id].op;
  if (!is_one_of(op, {for_, lt, le, eq, ne, min, max})) return;
  if (!is_integer(program.nodes[program.operands_of(id)[0]].type.scalar)) {
    if (op == lt || op == le) all.push_back({Kind::bound, id});
    return;
  }
  for (const uint32_t operand : {0, 1}) {
    for (const int32_t step : {1, -1}) all.push_back({Kind::bound, id, operand, step});
  }
}

void add_swap(const Program& program, Id id, std::vector<Mutation>& all) {
  using enum Opcode;
  const Opcode op = program.nodes[id].op;
  const bool is_ternary = op == select || op == fma;
  if (!is_ternary && !is_one_of(op, {sub, div, rem, shl, shr, lt, le, pack, load_fragment})) return;
  const std::span<const Id> operands = program.operands_of(id).subspan(is_ternary ? 1 : 0);
  if (operands.size() >= 2 && operands[0] != operands[1] &&
      program.nodes[operands[0]].type == program.nodes[operands[1]].type)
    all.push_back({Kind::swap, id, is_ternary ? 1U : 0U});
}

void add_constants(const Program& program, Id id, std::vector<Mutation>& all) {
  const std::span<const Id> operands = program.operands_of(id);
  for (uint32_t i = 0; i < operands.size(); ++i) {
    if (program.nodes[operands[i]].op != Opcode::constant) continue;
    for (const int32_t step : {1, -1}) all.push_back({Kind::constant, id, i, step});
  }
}

uint32_t changed_bits(const Node& constant, int32_t step) {
  const Scalar type = constant.type.scalar;
  const uint32_t bits = constant.immediates[0];
  if (type == boolean) return bits ^ 1;
  if (!is_float(type)) return to_bits(type, from_bits(type, bits + step));
  const double value = from_bits(type, bits);
  return to_bits(type, value == 0 || !std::isfinite(value) ? step : value * (1 + step / 16.0));
}

/// Appends the node as the mutation has it, after what it newly needs, and gives its place.
Id append_mutated(Program& out, Node node, std::vector<Id> operands, const Mutation& mutation) {
  const auto constant = [&](Type type, uint32_t bits) {
    return append(out, {.type = type, .immediates = {bits}}, {});
  };
  if (mutation.kind == Kind::barrier) return kNoId;
  Id& operand = operands[mutation.operand];
  const Node old = out.nodes[operand];
  if (mutation.kind == Kind::swap) {
    std::swap(operand, operands[mutation.operand + 1]);
  } else if (mutation.kind == Kind::constant) {
    operand = constant(old.type, changed_bits(old, mutation.step));
  } else if (mutation.step == 0) {
    node.op = node.op == Opcode::lt ? Opcode::le : Opcode::lt;
  } else {
    const std::array terms = {operand, constant(old.type, uint32_t(mutation.step))};
    operand = append(out, {.op = Opcode::add, .type = old.type, .region = node.region}, terms);
  }
  return append(out, node, operands);
}

}  // namespace

std::vector<Mutation> mutations_of(const Program& program, Kind kind) {
  const std::vector<bool> works = working_nodes(program);
  std::vector<Mutation> all;
  for (Id id = 0; id < program.nodes.size(); ++id) {
    if (!works[id]) continue;
    switch (kind) {
      case Kind::barrier:
        if (is_one_of(program.nodes[id].op, {Opcode::barrier, Opcode::wait_copies}))
          all.push_back({kind, id});
        break;
      case Kind::bound: add_bounds(program, id, all); break;
      case Kind::swap: add_swap(program, id, all); break;
      case Kind::constant: add_constants(program, id, all); break;
    }
  }
  return all;
}

Program mutate(const Program& program, const Mutation& mutation) {
  Program out = program;
  out.nodes.clear();
  out.operands.clear();
  std::vector<Id> places;
  for (Id id = 0; id < program.nodes.size(); ++id) {
    std::vector<Id> operands;
    for (const Id operand : program.operands_of(id)) operands.push_back(places[operand]);
    places.push_back(id == mutation.node
                         ? append_mutated(out, program.nodes[id], operands, mutation)
                         : append(out, program.nodes[id], operands));
  }
  for (Id& groups : out.grid) groups = places[groups];
  for (BufferDecl& buffer : out.buffers) buffer.count = places[buffer.count];
  return out;
}

std::string describe(const Program& program, const Mutation& mutation) {
  const std::string region = region_path(program, program.nodes[mutation.node].region);
  std::string change = "dropped";
  if (mutation.kind == Kind::swap) {
    change = fmt::format("operands {} and {} swapped", mutation.operand + 1, mutation.operand + 2);
  } else if (mutation.kind != Kind::barrier) {
    change = mutation.step == 0 ? "equality reversed"
                                : fmt::format("operand {} moved {}", mutation.operand + 1,
                                              mutation.step > 0 ? "up" : "down");
  }
  return fmt::format("{}{}{}: `{}` {}", program.name, region.empty() ? "" : ", ", region,
                     describe_node(program, mutation.node), change);
}

}  // namespace heddle::mutation
