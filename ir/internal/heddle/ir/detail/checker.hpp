#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "heddle/ir/program.hpp"

namespace heddle::detail::inline ir {

/// Checks nodes in order: operands, scopes, nesting and types. The builder runs it as it goes.
class Checker {
 public:
  static constexpr size_t kMaxNesting = 256;

  /// Throws, and stays as it was, if node `id` breaks a rule.
  void check(const Program& program, Id id);
  /// Throws if a block is still open.
  void check_closed(const Program& program) const;
  /// Whether the next node may use the value `id`.
  bool is_in_scope(Id id) const { return scope_of_[id] == kNoId || !closed_[scope_of_[id]]; }

 private:
  struct Block {
    Id opener;
    Id scope;  ///< The opener, or its `else_`.
  };
  std::string broken_structure_rule(const Program& program, Id id) const;

  std::vector<Block> open_;
  std::vector<Id> scope_of_;  ///< For each node; `kNoId` at the top level.
  std::vector<bool> closed_;  ///< For each node that starts a scope.
};

/// The type rule that node `id` breaks, or nothing. Its operands and immediates are in range.
std::string broken_type_rule(const Program& program, Id id);
/// Throws if a declaration is malformed. Its count is checked with the finished program.
void check_declaration(const BufferDecl& buffer);
void check_declaration(const Param& param);
void check_declaration(Workgroup workgroup);

/// One node as the text form has it, with values called by their ids.
std::string describe_node(const Program& program, Id id);

}  // namespace heddle::detail::inline ir
