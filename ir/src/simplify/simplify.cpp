// One walk over the program: values go through the Folder, and this file folds control flow and
// forwards variables.
#include <algorithm>

#include "heddle/ir/detail/draft.hpp"
#include "heddle/ir/detail/evaluate.hpp"
#include "heddle/ir/detail/op_table.hpp"
#include "simplify/folder.hpp"

namespace heddle {
namespace {

using namespace detail;

class Simplifier {
 public:
  explicit Simplifier(const Program& source)
      : source_(source),
        ends_(block_ends(source)),
        values_(source.nodes.size(), kNoId),
        assigned_(source.nodes.size()) {
    out_ = {.name = source.name,
            .workgroup = source.workgroup,
            .spread = source.spread,
            .params = source.params,
            .buffers = source.buffers,
            .regions = source.regions,
            .strings = source.strings};
    for (Id id = 0; id < source.nodes.size(); ++id) {
      if (source.nodes[id].op == Opcode::set) assigned_[source.operands_of(id)[0]] = true;
    }
  }

  Program run() {
    const Id body = end_of_launch_values(source_);
    walk(0, body);
    for (size_t axis = 0; axis < out_.grid.size(); ++axis)
      out_.grid[axis] = values_[source_.grid[axis]];
    for (BufferDecl& buffer : out_.buffers) buffer.count = values_[buffer.count];
    walk(body, Id(source_.nodes.size()));
    return remove_dead_code(out_);
  }

 private:
  Id operand(Id id, size_t index) const { return values_[source_.operands_of(id)[index]]; }

  void walk(Id first, Id last) {
    for (Id id = first; id < last; ++id) {
      const Opcode op = source_.nodes[id].op;
      if (op == Opcode::if_) {
        id = fold_if(id);
      } else if (op == Opcode::for_) {
        id = fold_for(id);
      } else if (opens_block(op)) {
        id = copy_block(id);
      } else if (op >= Opcode::var && op <= Opcode::set) {
        forward_variable(id);
      } else {
        copy(id);
      }
    }
  }

  void copy(Id id) {
    const Node& node = source_.nodes[id];
    std::vector<Id> operands;
    for (const Id old : source_.operands_of(id)) operands.push_back(values_[old]);
    const auto first_new = Id(out_.nodes.size());
    const Id value = values_[id] = folder_.add(node, operands);
    if (value >= first_new) out_.nodes[value].name = node.name;
  }

  /// Gives the node that closes the block.
  Id copy_block(Id opener) {
    copy(opener);
    if (source_.nodes[opener].op != Opcode::if_) contents_.clear();
    for (Id start = opener;; start = ends_[start]) {
      folder_.enter_scope();
      walk(start + 1, ends_[start]);
      folder_.leave_scope();
      contents_.clear();
      copy(ends_[start]);
      if (source_.nodes[ends_[start]].op != Opcode::else_) return ends_[start];
    }
  }

  Id fold_if(Id id) {
    const Facts condition = folder_.facts(operand(id, 0));
    if (!condition.is_constant()) return copy_block(id);
    const Id middle = ends_[id];
    const Id end = source_.nodes[middle].op == Opcode::else_ ? ends_[middle] : middle;
    if (condition.low != 0) {
      walk(id + 1, middle);
    } else {
      walk(middle + 1, end);
    }
    return end;
  }

  Id fold_for(Id id) {
    const Facts start = folder_.facts(operand(id, 0));
    const Facts end = folder_.facts(operand(id, 1));
    if (start.low >= end.high || operand(id, 0) == operand(id, 1)) return ends_[id];
    const uint64_t step = source_.nodes[id].immediates[0];
    const bool runs_once =
        start.high < end.low && start.low + step >= end.high && start.high + step <= UINT32_MAX;
    if (!runs_once) return copy_block(id);
    values_[id] = operand(id, 0);
    walk(id + 1, ends_[id]);
    return ends_[id];
  }

  void forward_variable(Id id) {
    const Opcode op = source_.nodes[id].op;
    const Id variable = op == Opcode::var ? id : source_.operands_of(id)[0];
    if (!assigned_[variable]) {
      values_[id] = operand(id, 0);
    } else if (op != Opcode::get) {
      copy(id);
      contents_[variable] = operand(id, op == Opcode::set ? 1 : 0);
    } else if (const auto known = contents_.find(variable); known != contents_.end()) {
      values_[id] = known->second;
    } else {
      copy(id);
      contents_[variable] = values_[id];
    }
  }

  const Program& source_;
  std::vector<Id> ends_;
  std::vector<Id> values_;
  std::vector<bool> assigned_;
  std::unordered_map<Id, Id> contents_;  ///< What variables are known to hold here.
  Program out_;
  Folder folder_{out_};
};

}  // namespace

Program simplify(const Program& program) {
  verify(program);
  return Simplifier(canonicalise(program)).run();
}

}  // namespace heddle
