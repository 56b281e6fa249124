#include "simplify/folder.hpp"

#include <algorithm>

#include "heddle/ir/detail/draft.hpp"
#include "heddle/ir/detail/evaluate.hpp"
#include "heddle/ir/detail/op_table.hpp"

namespace heddle::detail::inline ir {

size_t Folder::KeyHash::operator()(const Key& key) const {
  uint64_t hash = 0;
  for (const uint32_t word : key) hash = (hash ^ hash >> 29 ^ word) * 0x9e3779b97f4a7c15;
  return hash;
}

void Folder::leave_scope() {
  for (; scoped_.size() > scope_starts_.back(); scoped_.pop_back()) known_.erase(scoped_.back());
  scope_starts_.pop_back();
}

bool Folder::is_mergeable(const Node& node) const {
  if (is_load(node.op)) return program_.buffers[node.immediates[0]].access == Access::read;
  return info(node.op).effect <= Effect::pure && node.op != Opcode::pack;
}

Id Folder::add(const Node& node, std::span<const Id> operands) {
  region_ = node.region;
  if (is_arithmetic(node.op) &&
      std::ranges::all_of(operands, [this](Id id) { return is_constant(id); })) {
    std::array<uint32_t, 3> bits = {};
    for (size_t i = 0; i < operands.size(); ++i) bits[i] = facts_[operands[i]].low;
    return constant(node.type,
                    evaluate(node.op, node.type.scalar, program_.nodes[operands[0]].type.scalar,
                             bits[0], bits[1], bits[2]));
  }
  // Rules call back here. The limit bounds the stack on a long chain, at the cost of a fold.
  constexpr uint32_t kMaxDepth = 32;
  if (info(node.op).effect == Effect::pure && depth_ < kMaxDepth) {
    ++depth_;
    const Id rewritten = rewrite(node, operands);
    --depth_;
    if (rewritten != kNoId) return rewritten;
  }
  if (!is_mergeable(node)) return append_new(node, operands);

  Key key = {uint32_t(node.op) | uint32_t(node.flags & ~Node::kOrdered) << 8,
             uint32_t(node.type.scalar),
             node.type.cols,
             node.immediates[0],
             node.immediates[1],
             node.immediates[2]};
  std::ranges::copy(operands, key.begin() + 6);
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  Id id = append_new(node, operands);
  if (node.op != Opcode::constant && facts_[id].is_constant())
    id = constant(node.type, facts_[id].low);
  known_.emplace(key, id);
  if (info(node.op).effect != Effect::floating) scoped_.push_back(key);
  return id;
}

Id Folder::append_new(const Node& node, std::span<const Id> operands) {
  const Id id = append(program_, node, operands);
  facts_.push_back(derive_facts(program_, id, facts_));
  return id;
}

Id Folder::constant(Type type, uint32_t bits) {
  return add({.op = Opcode::constant, .type = type, .immediates = {bits}, .region = region_}, {});
}

Id Folder::binary(Opcode op, Id a, Id b) {
  return add({.op = op, .type = program_.nodes[a].type, .region = region_}, std::array{a, b});
}

Id Folder::with_constant(Opcode op, Id a, uint32_t bits) {
  return binary(op, a, constant(info(op).rule == Rule::shift ? u32 : program_.nodes[a].type, bits));
}

std::optional<Folder::Match> Folder::match(Id id, Opcode op) const {
  if (program_.nodes[id].op != op) return std::nullopt;
  return Match{program_.operands_of(id).front(), program_.operands_of(id).back()};
}

std::optional<Folder::Match> Folder::match_constant(Id id, Opcode op) const {
  const std::optional<Match> operands = match(id, op);
  if (!operands || !is_constant(operands->right)) return std::nullopt;
  return Match{operands->left, facts_[operands->right].low};
}

}  // namespace heddle::detail::inline ir
