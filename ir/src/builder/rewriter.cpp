#include "heddle/ir/detail/rewriter.hpp"

#include <numeric>

#include "heddle/ir/detail/op_table.hpp"

namespace heddle::detail::inline ir {

Rewriter::Rewriter(const Program& source, Builder& builder, std::vector<uint32_t> buffers,
                   std::vector<Expr> params)
    : source_(source),
      builder_(builder),
      values_(source.nodes.size()),
      buffers_(std::move(buffers)),
      params_(std::move(params)) {
  Draft& draft = Draft::of(builder);
  regions_.push_back(draft.region);
  for (const Region& region : std::span(source.regions).subspan(1)) {
    regions_.push_back(draft.child_region(regions_[region.parent], region.name));
  }
}

Rewriter::Rewriter(const Program& source, Builder& builder) : Rewriter(source, builder, {}, {}) {
  Program& program = Draft::of(builder).program;
  program.workgroup = source.workgroup;
  program.spread = source.spread;
  program.buffers = source.buffers;
  for (BufferDecl& buffer : program.buffers) buffer.count = kNoId;
  buffers_.resize(source.buffers.size());
  std::iota(buffers_.begin(), buffers_.end(), 0);
  for (const Param& param : source.params) params_.push_back(builder.param(param));
}

void Rewriter::enter_region_of(Id id) {
  Draft::of(builder_).region = regions_[source_.nodes[id].region];
}

void Rewriter::replay(Id first, Id last, const Replace& replace) {
  Draft& draft = Draft::of(builder_);
  const uint32_t outer = draft.region;
  std::vector<Expr> operands;
  for (Id id = first; id < last; ++id) {
    operands.clear();
    for (const Id operand : source_.operands_of(id)) operands.push_back(values_[operand]);
    enter_region_of(id);
    const std::optional<Expr> replacement = replace ? replace(id, operands) : std::nullopt;
    const Expr value = values_[id] = replacement ? *replacement : copy(id, operands);
    const uint32_t name = source_.nodes[id].name;
    if (name != 0 && !value.empty()) value.named(source_.strings[name]);
  }
  draft.region = outer;
}

Expr Rewriter::copy(Id id, std::span<const Expr> operands) {
  Node node = source_.nodes[id];
  if (node.op == Opcode::param) return params_[node.immediates[0]];
  // So a vector that a pass has taken apart is gone, with or without the simplifier.
  if (node.op == Opcode::extract) return operands[0][node.immediates[0]];
  node.name = 0;
  for (size_t i = 0; i < node.immediates.size(); ++i) {
    const std::string_view name = info(node.op).immediates[i];
    uint32_t& immediate = node.immediates[i];
    if (names_buffer(name)) immediate = buffers_[immediate];
    if (name == "text") immediate = Draft::of(builder_).intern(source_.strings[immediate]);
  }
  return emit(builder_, node, operands);
}

Program Rewriter::finish() {
  Program& program = Draft::of(builder_).program;
  for (size_t axis = 0; axis < program.grid.size(); ++axis)
    program.grid[axis] = values_[source_.grid[axis]].id();
  for (size_t i = 0; i < source_.buffers.size(); ++i) {
    if (program.buffers[i].count == kNoId)
      program.buffers[i].count = values_[source_.buffers[i].count].id();
  }
  return builder_.finish();
}

Program rewrite(const Program& source, Builder& builder, const Rewriter::Replace& replace) {
  Rewriter rewriter(source, builder);
  rewriter.replay(0, Id(source.nodes.size()), replace);
  return rewriter.finish();
}

}  // namespace heddle::detail::inline ir
