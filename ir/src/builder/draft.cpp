#include "heddle/ir/detail/draft.hpp"

#include <algorithm>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/op_table.hpp"

namespace heddle::detail::inline ir {

Draft& Draft::of(Builder& builder) {
  if (!builder.draft_) reject("this builder has finished, so its values cannot be used");
  return *builder.draft_;
}

uint32_t Draft::intern(std::string_view text) {
  if (text.empty()) return 0;
  const auto [entry, added] =
      string_ids.try_emplace(std::string(text), uint32_t(program.strings.size()));
  if (added) program.strings.emplace_back(text);
  return entry->second;
}

uint32_t Draft::child_region(uint32_t parent, std::string_view name) {
  const Region child{std::string(name), parent};
  const auto found = std::find(program.regions.begin() + 1, program.regions.end(), child);
  const auto index = uint32_t(found - program.regions.begin());
  if (found == program.regions.end()) program.regions.push_back(child);
  return index;
}

std::string Draft::unused_buffer_name(std::string_view name) const {
  std::string unused(name);
  for (int n = 2; std::ranges::count(program.buffers, unused, &BufferDecl::name) != 0; ++n) {
    unused = fmt::format("{}.{}", name, n);
  }
  return unused;
}

void check_owner(Builder& builder, const Builder& owner) {
  if (&owner != &builder)
    reject("program '{}' was given a value or a buffer from another builder",
           Draft::of(builder).program.name);
}

Expr emit(Builder& builder, Node node, std::span<const Expr> operands) {
  Draft& draft = Draft::of(builder);
  Program& program = draft.program;
  const bool floating = info(node.op).effect == Effect::floating;
  const uint64_t key =
      uint64_t(node.op) << 40 | uint64_t(node.type.scalar) << 32 | node.immediates[0];
  if (floating) {
    if (const auto found = draft.floating_ids.find(key); found != draft.floating_ids.end())
      return {builder, found->second};
  }

  std::vector<Id> ids;
  ids.reserve(operands.size());
  for (const Expr& operand : operands) {
    if (operand.empty())
      reject("program '{}': {} was given an empty Expr", program.name, info(node.op).name);
    const Expr value =
        operand.is_literal() ? builder.constant(operand.type().scalar, operand) : operand;
    check_owner(builder, value.builder());
    ids.push_back(value.id());
  }
  node.region = draft.region;
  const Id id = append(program, node, ids);
  try {
    draft.checker.check(program, id);
  } catch (const Error&) {
    program.operands.resize(program.nodes.back().first_operand);
    program.nodes.pop_back();
    throw;
  }
  if (floating) draft.floating_ids.emplace(key, id);
  if (node.op == Opcode::local_index || is_subgroup_op(node.op)) draft.workgroup_fixed = true;
  if (node.type.is_fragment()) draft.spread_fixed = true;
  return {builder, id};
}

Expr emit(Builder& builder, Opcode op, Type type, std::initializer_list<Expr> operands,
          Immediates immediates, uint8_t flags) {
  return emit(builder, Node{op, flags, type, immediates},
              std::span(operands.begin(), operands.size()));
}

Expr constant_bits(Builder& builder, Scalar type, uint32_t bits) {
  return emit(builder, Opcode::constant, type, {}, {bits});
}

Memory declare(Builder& builder, BufferDecl buffer) {
  std::vector<BufferDecl>& buffers = Draft::of(builder).program.buffers;
  buffer.alignment = std::max(buffer.alignment, size_of(buffer.type));
  check_declaration(buffer);
  if (std::ranges::count(buffers, buffer.name, &BufferDecl::name) != 0) {
    reject("program '{}' already has a buffer '{}'", Draft::of(builder).program.name, buffer.name);
  }
  buffer.binding = buffer.space == Space::storage
                       ? uint32_t(std::ranges::count(buffers, Space::storage, &BufferDecl::space))
                       : 0;
  buffers.push_back(std::move(buffer));
  return {builder, uint32_t(buffers.size() - 1)};
}

Memory declare_array(Builder& builder, std::string_view name, Space space, Scalar type,
                     uint64_t count, TileLayout tile, std::vector<uint32_t> values) {
  return declare(builder, {.name = Draft::of(builder).unused_buffer_name(name),
                           .access = space == Space::table ? Access::read : Access::read_write,
                           .type = type,
                           .count = builder.constant(u32, count).id(),
                           .space = space,
                           .alignment = 16,
                           .tile = tile,
                           .values = std::move(values)});
}

Node& node_of(Expr value) {
  Program& program = Draft::of(value.builder()).program;
  if (value.id() >= program.nodes.size())
    reject("program '{}' has no node {}", program.name, value.id());
  return program.nodes[value.id()];
}

BufferDecl& declaration_of(Memory memory) {
  Program& program = Draft::of(memory.builder()).program;
  if (memory.index() >= program.buffers.size())
    reject("program '{}' has no buffer {}", program.name, memory.index());
  return program.buffers[memory.index()];
}

}  // namespace heddle::detail::inline ir
