#pragma once

#include <array>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "heddle/ir/detail/facts.hpp"
#include "heddle/ir/program.hpp"

namespace heddle::detail::inline ir {

/// Appends nodes to a program, unless an earlier or a simpler node has the same value.
class Folder {
 public:
  explicit Folder(Program& program) : program_(program) {}

  /// The value of `node`, by whatever nodes it takes.
  Id add(const Node& node, std::span<const Id> operands);
  const Facts& facts(Id id) const { return facts_[id]; }

  /// Values made between these two are forgotten at the second.
  void enter_scope() { scope_starts_.push_back(scoped_.size()); }
  void leave_scope();

 private:
  using Key = std::array<uint32_t, 9>;
  struct KeyHash {
    size_t operator()(const Key& key) const;
  };

  /// The operands of an `op`, if `id` is one.
  struct Match {
    Id left, right;
  };
  std::optional<Match> match(Id id, Opcode op) const;
  /// Likewise, if the right operand is a constant: then `right` is its bits.
  std::optional<Match> match_constant(Id id, Opcode op) const;
  bool is_constant(Id id) const { return program_.nodes[id].op == Opcode::constant; }
  bool is_mergeable(const Node& node) const;

  Id constant(Type type, uint32_t bits);
  Id binary(Opcode op, Id a, Id b);
  Id with_constant(Opcode op, Id a, uint32_t bits);
  Id append_new(const Node& node, std::span<const Id> operands);

  // The rules, in rules.cpp. Each gives kNoId if none applies.
  Id rewrite(const Node& node, std::span<const Id> operands);
  Id rewrite_conversion(const Node& node, Id value);
  Id rewrite_integer(Opcode op, Id a, Id b);
  Id rejoin_fields(Id a, Id b);
  Id rewrite_unsigned(Opcode op, Id a, Id b);
  Id rewrite_by_constant(Opcode op, Id a, uint32_t bits);
  Id low_terms(Id value, uint32_t width, uint32_t steps);
  Id rewrite_mask(Id a, uint32_t bits);
  Id rewrite_division(Opcode op, Id a, uint32_t divisor);
  Id rewrite_shift_right(Id a, uint32_t count);

  Program& program_;
  std::vector<Facts> facts_;
  std::unordered_map<Key, Id, KeyHash> known_;
  std::vector<Key> scoped_;
  std::vector<size_t> scope_starts_;
  uint32_t region_ = 0;
  uint32_t depth_ = 0;
};

/// Drops variables that are never read and blocks with no effect, and canonicalises.
Program remove_dead_code(const Program& program);

}  // namespace heddle::detail::inline ir
